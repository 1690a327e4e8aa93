package consensus

import (
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// probePause is the time between two probes while none has succeeded. One that was sent to a leader which has
	// just died is lost without a word, so they overlap.
	probePause = 25 * time.Millisecond
	// maxDoubt is how long a node may fail to show that it is up to date, before its watchers are sent elsewhere.
	// It outlasts an ordinary election, in which no member would serve them better.
	maxDoubt = 1500 * time.Millisecond
)

// freshness is when this node was last known to have applied all that was committed anywhere. All its watchers
// share the probes that find that out, so that a crowd costs the leader no more than one does.
type freshness struct {
	wanted chan struct{}

	mu sync.Mutex
	// confirmed is the start of the latest probe that succeeded. advanced is closed, and replaced, when it moves.
	confirmed time.Time
	advanced  chan struct{}
	// doubted is the start of the latest round of probes.
	doubted time.Time
}

func (f *freshness) since(t time.Time) (confirmed bool, advanced <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.confirmed.Before(t), f.advanced
}

// demand is since, and calls for a probe if one is needed.
func (f *freshness) demand(t time.Time) (confirmed bool, advanced <-chan struct{}) {
	if confirmed, advanced = f.since(t); !confirmed {
		signal(f.wanted)
	}
	return confirmed, advanced
}

func (f *freshness) confirm(t time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if t.After(f.confirmed) {
		close(f.advanced)
		f.confirmed, f.advanced = t, make(chan struct{})
	}
}

func (f *freshness) doubt() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.doubted = time.Now()
	return f.doubted
}

func (f *freshness) lagging() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.confirmed.Before(f.doubted) && time.Since(f.doubted) > maxDoubt
}

func (m *Module) keepWatchersFresh() {
	f := &m.watches.freshness
	routine := time.NewTicker(wire.MaxKeepalive)
	defer routine.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-f.wanted:
		case <-routine.C:
			if m.watches.count() == 0 {
				continue
			}
		}
		m.probeFreshness(f)
	}
}

// probeFreshness returns once a probe has succeeded, or the module has stopped.
func (m *Module) probeFreshness(f *freshness) {
	for from := f.doubt(); m.ctx.Err() == nil; {
		confirmed, advanced := f.since(from)
		if confirmed {
			return
		}
		if m.view.get().leader != 0 {
			m.running.Go(func() {
				if begun := time.Now(); m.catchUp() {
					f.confirm(begun)
				}
			})
		}
		pause := probePause
		if f.lagging() {
			pause = wire.MaxKeepalive / 2
		}
		select {
		case <-advanced:
		case <-time.After(pause):
		case <-m.ctx.Done():
		}
	}
}
