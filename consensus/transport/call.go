package transport

import (
	"context"
	"io"
	"net"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// maxGuestBytes bounds all that a guest may send on one connection.
const maxGuestBytes = 4 << 10

// Dial is a peer.Dialer that finds a member by the roster. Each call has a connection of its own, so bulk data
// does not hold up Raft's messages.
func (t *Transport) Dial(ctx context.Context, to lockstep.MemberID) (net.Conn, error) {
	return t.DialAt(t.config.Roster.Address(to).Peer)(ctx, to)
}

// DialAt returns a dialer for one address. Whoever answers there must still prove to be the member that is wanted.
func (t *Transport) DialAt(address string) peer.Dialer { return t.dialer(address, callStream) }

// DialAsGuest is DialAt for a node that may be no member, or not know the cluster id, which is then 0. It must still
// have a member's certificate. It is not vetted, and reaches only the other end's Config.Guests.
func (t *Transport) DialAsGuest(address string) peer.Dialer { return t.dialer(address, guestStream) }

func (t *Transport) dialer(address string, kind stream) peer.Dialer {
	return func(ctx context.Context, to lockstep.MemberID) (net.Conn, error) {
		o, err := t.connect(ctx, address, t.hello(ids.Replica(to), kind))
		if err != nil {
			return nil, err
		}
		return t.watch(o), nil
	}
}

// serveGuest gives a guest as long as a round trip may take.
func (t *Transport) serveGuest(conn net.Conn, from ids.Replica) error {
	ctx, cancel := context.WithTimeout(t.ctx, t.roundTripLimit())
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return t.config.Guests.Serve(ctx, limitedConn{Conn: conn, from: io.LimitReader(conn, maxGuestBytes)}, from)
}

type limitedConn struct {
	net.Conn
	from io.Reader
}

func (c limitedConn) Read(p []byte) (int, error) { return c.from.Read(p) }

// Inquire is members.Inquire for a node that has no transport yet. The config needs no roster and no listener.
func Inquire(ctx context.Context, c Config, contacts []members.Contact) (best members.Standing, answered bool) {
	t := New(c)
	defer t.Cut()
	return members.Inquire(ctx, t, c.Cluster.Incarnation, contacts)
}
