package transport

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Exchange gives ask a connection of its own to a member, whose Config.Answer has the other end. Bulk
// data on it does not hold up Raft's messages.
func (t *Transport) Exchange(ctx context.Context, with ids.Member, ask func(peer io.ReadWriter) error) error {
	o, err := t.connect(ctx, t.config.Roster.Address(with).Peer, t.hello(ids.Replica(with), exchangeStream))
	if err != nil {
		return err
	}
	defer o.close()
	defer context.AfterFunc(ctx, o.close)()
	return ask(impatient{o.conn})
}

// impatient bounds each read and write, and not the whole, which may be gigabytes.
type impatient struct{ conn net.Conn }

func (c impatient) Read(p []byte) (int, error) {
	if err := c.conn.SetReadDeadline(time.Now().Add(idleTimeout)); err != nil {
		return 0, err
	}
	return c.conn.Read(p)
}

func (c impatient) Write(p []byte) (int, error) {
	if err := c.conn.SetWriteDeadline(time.Now().Add(idleTimeout)); err != nil {
		return 0, err
	}
	return c.conn.Write(p)
}
