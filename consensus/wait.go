package consensus

import (
	"context"

	"github.com/lockstep-rsm/lockstep/consensus/core"
)

// waiter is a goroutine that waits for a condition of the core. It is the one way to wait for a position, an action
// or an election. While there is any, the loop wakes at each commit, each applied entry and each release.
type waiter struct {
	holds func(*core.Core) bool
	done  chan struct{}
}

func (m *Module) await(ctx context.Context, holds func(*core.Core) bool) error {
	w := &waiter{holds: holds, done: make(chan struct{})}
	m.mu.Lock()
	m.waiters[w] = true
	m.stepLocked(func(*core.Core) {})
	held := m.endWait(w)
	m.mu.Unlock()
	if held {
		return nil
	}
	var err error
	select {
	case <-w.done:
		return nil
	case <-m.ctx.Done():
		err = context.Cause(m.ctx)
	case <-ctx.Done():
		err = ctx.Err()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.waiters[w] {
		return nil // the condition has held meanwhile
	}
	delete(m.waiters, w)
	return err
}

func (m *Module) endWaits() {
	for w := range m.waiters {
		m.endWait(w)
	}
}

// endWait does so if the condition holds.
func (m *Module) endWait(w *waiter) bool {
	held := w.holds(m.core)
	if held {
		delete(m.waiters, w)
		close(w.done)
	}
	return held
}
