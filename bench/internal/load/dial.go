package load

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// dialers is enough for opens to share commits, and few enough for any listen backlog.
const dialers = 100

// Dial opens sessions, each with a generator of its own. After an error none is left open.
func Dial(ctx context.Context, config client.Config, sessions int, generator func(session, sessions int) Generator) ([]Source, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	sources := make([]Source, sessions)
	for i := range sources {
		sources[i].Generator = generator(i, sessions)
	}
	var next atomic.Int64
	var dialing sync.WaitGroup
	for range min(dialers, sessions) {
		dialing.Go(func() {
			for i := next.Add(1); i <= int64(sessions) && ctx.Err() == nil; i = next.Add(1) {
				session, err := client.Dial(ctx, config)
				if err != nil {
					fail(fmt.Errorf("open session %d of %d: %w", i, sessions, err))
					return
				}
				sources[i-1].Session = session
			}
		})
	}
	dialing.Wait()
	if ctx.Err() != nil {
		Abandon(sources)
		return nil, context.Cause(ctx)
	}
	return sources, nil
}

// Abandon drops the sessions that are still open, without waiting for the cluster.
func Abandon(sources []Source) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	var closing sync.WaitGroup
	for _, source := range sources {
		if source.Session != nil {
			closing.Go(func() { _ = source.Close(ended) })
		}
	}
	closing.Wait()
}
