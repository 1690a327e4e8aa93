package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/lni/dragonboat/v4/raftio"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/socket"
)

const pieceBytes = 1 << 20

// outbound is one dialled connection. Its context ends when the connection does.
type outbound struct {
	ctx     context.Context
	close   context.CancelFunc
	address string
	conn    net.Conn
	// writer is set for Raft's stream.
	writer *socket.Writer
	frames frameEncoder
}

// dial opens one of Raft's streams.
func (t *Transport) dial(to ids.Replica, s stream) (*outbound, error) {
	o, err := t.connect(t.ctx, t.config.Roster.Address(to.Member()).Peer, t.hello(to, s))
	if err != nil {
		return nil, err
	}
	o.writer = socket.NewWriter(o.conn)
	// The peer writes only keepalives, so a read returns when it has gone or fallen silent. Without this, the first
	// message on a quiet link, typically a request for a vote, would vanish into a dead socket.
	go func() {
		_, _ = t.watch(o).Read(make([]byte, 1))
		o.close()
	}()
	return o, nil
}

// connect dials, greets and vets. The context bounds all that, and has no effect on the connection afterwards.
func (t *Transport) connect(ctx context.Context, address string, opening hello) (*outbound, error) {
	member := opening.To.Member()
	if address == "" {
		return nil, fmt.Errorf("member %d has no address", member)
	}
	o := &outbound{address: address}
	o.ctx, o.close = context.WithCancel(t.ctx)
	detach := context.AfterFunc(ctx, o.close)
	err := t.establish(o, opening)
	if !detach() {
		err = ctx.Err()
	}
	if err != nil {
		o.close()
		t.logRefusal(member, address, err)
		return nil, err
	}
	t.cutWhenUntrusted(o.ctx, o.conn, member, o.close)
	return o, nil
}

// establish sets o.conn. The end of o's context closes it, and so interrupts any step.
func (t *Transport) establish(o *outbound, opening hello) error {
	dialing, cancel := context.WithTimeout(o.ctx, t.roundTripLimit())
	defer cancel()
	conn, err := t.config.Dial(dialing, o.address)
	if err != nil {
		return err
	}
	context.AfterFunc(o.ctx, func() { _ = conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(t.roundTripLimit())); err != nil {
		return err
	}
	var reached ids.Replica
	o.conn, reached, err = t.greet(socket.Wrap(conn), opening)
	if err == nil && !opening.isGuest() {
		err = t.vet(o.conn, reached, true)
	}
	return errors.Join(err, conn.SetDeadline(time.Time{}))
}

func (t *Transport) logRefusal(peer lockstep.MemberID, address string, err error) {
	if errors.Is(err, pki.ErrUntrusted) || errors.As(err, new(refusal)) {
		t.complaints.Log(t.config.Logger, fmt.Sprintf("cannot connect to member %d", peer), "address", address, "reason", err.Error())
	}
}

// send waits until the socket has taken a frame. It offers that a piece at a time, since the writer copies what does not fit.
func (o *outbound) send(parts [][]byte) error {
	defer clear(parts)
	err := o.ctx.Err()
	for rest := parts; len(rest) > 0 && err == nil; {
		n := 0
		for bytes := 0; n < len(rest) && bytes < pieceBytes; n++ {
			bytes += len(rest[n])
		}
		if !o.writer.Write(rest[:n]) {
			err = o.flush()
		}
		rest = rest[n:]
	}
	return err
}

// flush has no deadline, since the link or the peer's disk may be slow. The peer's silence ends it.
func (o *outbound) flush() error { return cmp.Or(o.ctx.Err(), o.writer.Flush()) }

// GetSnapshotConnection implements raftio.ITransport. Dragonboat never calls it, since it can find no peer.
func (t *Transport) GetSnapshotConnection(context.Context, string) (raftio.ISnapshotConnection, error) {
	return nil, errors.ErrUnsupported
}
