package transport

import (
	"context"
	"sync"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// hangUps notices when a peer's last stream of Raft's messages ends. By then all that it carried has been delivered.
type hangUps struct {
	mu sync.Mutex
	// open counts each peer's streams. ended has the peers that AwaitHangUps has yet to return.
	open  map[ids.Replica]int
	ended map[ids.Replica]bool
	wake  chan struct{}
}

func newHangUps() *hangUps {
	return &hangUps{open: map[ids.Replica]int{}, ended: map[ids.Replica]bool{}, wake: make(chan struct{}, 1)}
}

// track counts a stream until end is called.
func (h *hangUps) track(peer ids.Replica) (end func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open[peer]++
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.open[peer]--
		if h.open[peer] > 0 {
			return
		}
		delete(h.open, peer)
		h.ended[peer] = true
		select {
		case h.wake <- struct{}{}:
		default:
		}
	}
}

// AwaitHangUps returns the peers whose last stream of messages to this member has ended since the call before. They
// may have connected again. It returns nil once the context ends. One goroutine may call it.
func (t *Transport) AwaitHangUps(ctx context.Context) map[ids.Replica]bool {
	h := t.hangUps
	select {
	case <-ctx.Done():
		return nil
	case <-h.wake:
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	ended := h.ended
	h.ended = map[ids.Replica]bool{}
	return ended
}
