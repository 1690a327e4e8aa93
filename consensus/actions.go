package consensus

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func serveAction(kind schema.Action) func(*Module, *adminCall) (any, error) {
	return func(m *Module, call *adminCall) (any, error) {
		applied, err := m.act(call, batch.ClusterActionRequest{Action: kind})
		if err == nil && applied.Err != nil {
			err = fmt.Errorf("the leader's snapshot at position %d failed: %w", applied.Position, applied.Err)
		}
		return wire.Applied{Position: applied.Position}, err
	}
}

// act returns once this node has applied an action, or has ceased to lead.
func (m *Module) act(call *adminCall, request batch.ClusterActionRequest) (control.ActionApplied, error) {
	var a *action
	var ended <-chan struct{}
	if err := m.inTurn(call, func(l *leadership) { a, ended = l.requestAction(request), l.ended }); err != nil {
		return control.ActionApplied{}, err
	}
	select {
	case applied := <-a.applied:
		return applied, nil
	case <-ended:
		if a.number == 0 {
			return control.ActionApplied{}, &redirection{} // it is in no batch, so even a shutdown may be asked for again
		} else if len(a.applied) == 0 {
			return control.ActionApplied{}, errDeposed
		}
		return <-a.applied, nil
	}
}
