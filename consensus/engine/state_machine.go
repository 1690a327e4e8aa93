package engine

import (
	"errors"

	"github.com/lni/dragonboat/v4/statemachine"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// stateMachine is what dragonboat takes for the application. Its state is the commit position; the
// real service follows that from the log, at its own pace.
type stateMachine struct{ *Engine }

// Update must never block: a follower with an unapplied entry sits out elections.
func (m stateMachine) Update(entries []statemachine.Entry) ([]statemachine.Entry, error) {
	if last := entries[len(entries)-1]; m.failure.Load() == nil {
		m.advance(ids.Position(last.Index))
		for i := range entries {
			m.observer.Committed(entries[i].Cmd)
		}
	}
	return entries, nil
}

func (m stateMachine) advance(to ids.Position) {
	m.updated.Store(uint64(to))
	m.config.Log.Commit(to)
}

func (stateMachine) Lookup(any) (any, error) { return nil, errors.ErrUnsupported }
func (stateMachine) Close() error            { return nil }
