package peer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const firstRedial, slowestRedial = 10 * time.Millisecond, 250 * time.Millisecond

// List returns the other replicas, and a channel that is closed when they may have changed.
type List func() ([]ids.Replica, <-chan struct{})

// ForEach calls run once for each replica that is or comes on the list, on a goroutine of its own, with a context
// that ends when the replica leaves. It returns when ctx has ended and every run has returned.
func ForEach(ctx context.Context, list List, run func(context.Context, ids.Replica)) {
	var running sync.WaitGroup
	defer running.Wait()
	cancels := map[ids.Replica]context.CancelFunc{}
	for ctx.Err() == nil {
		replicas, changed := list()
		for replica, cancel := range cancels {
			if !slices.Contains(replicas, replica) {
				cancel()
				delete(cancels, replica)
			}
		}
		for _, replica := range replicas {
			if cancels[replica] == nil {
				var listed context.Context
				listed, cancels[replica] = context.WithCancel(ctx)
				running.Go(func() { run(listed, replica) })
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}

// Redial repeats a lasting call until the context ends. The pauses grow while the call ends quickly. A pause is cut
// short when a peer calls this server, since that peer may just have started.
//
// The call's errors are dropped: the transport has logged whatever an operator needs to know.
func (s *Server) Redial(ctx context.Context, call func() error) {
	for pause := firstRedial; ctx.Err() == nil; pause = min(2*pause, slowestRedial) {
		called, begun := s.nextCall(), time.Now()
		_ = call()
		if time.Since(begun) > slowestRedial {
			pause = firstRedial
		}
		select {
		case <-ctx.Done():
		case <-time.After(firstRedial):
		}
		select {
		case <-ctx.Done():
		case <-called:
		case <-time.After(pause - firstRedial):
		}
	}
}
