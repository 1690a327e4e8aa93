package transport

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

const recheckInterval = time.Second

// cutWhenUntrusted calls cut once the peer's certificate would be refused, unless the context has ended by then. A
// peer whose certificate has been renewed on disk loses no more than this connection.
func (t *Transport) cutWhenUntrusted(ctx context.Context, conn net.Conn, peer lockstep.MemberID, cut func()) {
	secured, ok := conn.(*pki.Conn)
	if !ok {
		return
	}
	t.goUnlessCut(func() {
		for dial.Pause(ctx, recheckInterval) {
			if err := secured.Recheck(); err != nil {
				cut()
				t.complaints.Log(t.config.Logger, fmt.Sprintf("cut a connection with member %d", peer), "address", conn.RemoteAddr().String(), "reason", err.Error())
				return
			}
		}
	})
}

// goUnlessCut starts a goroutine that Close waits for.
func (t *Transport) goUnlessCut(run func()) {
	t.linksMu.Lock()
	defer t.linksMu.Unlock()
	if t.ctx.Err() == nil {
		t.running.Go(run)
	}
}
