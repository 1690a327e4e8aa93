package promise

import (
	"context"
	"net"
	"sync"
)

// Tap keeps what one run of a node writes to the connections that it dials. The zero value is ready, and safe for
// concurrent use.
type Tap struct {
	mu      sync.Mutex
	stopped bool
	conns   []*tappedConn
}

// Dialer returns a dial function whose connections are tapped.
func (t *Tap) Dialer(dial func(context.Context, string) (net.Conn, error)) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dial(ctx, address)
		if err != nil {
			return nil, err
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		tapped := &tappedConn{Conn: conn, tap: t}
		if !t.stopped {
			t.conns = append(t.conns, tapped)
		}
		return tapped, nil
	}
}

// Stop must come before the node is cut off from its disk, or it could promise more than that holds.
func (t *Tap) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
}

type tappedConn struct {
	net.Conn
	tap *Tap
	// written is guarded by the tap's lock, and does not change once that has stopped.
	written []byte
}

func (c *tappedConn) Write(p []byte) (int, error) {
	c.tap.mu.Lock()
	if !c.tap.stopped {
		c.written = append(c.written, p...)
	}
	c.tap.mu.Unlock()
	return c.Conn.Write(p)
}
