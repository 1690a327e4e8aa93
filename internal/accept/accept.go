// Package accept runs a listener's accept loop.
package accept

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"
)

// pause keeps a process that is out of file descriptors from spinning, and from flooding its log.
const pause = 250 * time.Millisecond

// Loop passes each new connection to handle until the listener is closed. After any other error it pauses, and goes on.
func Loop(ctx context.Context, listener net.Listener, logger *slog.Logger, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err == nil {
			handle(conn)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		logger.Warn("cannot accept a connection", "address", listener.Addr().String(), "error", err)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}
