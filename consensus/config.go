package consensus

import (
	"encoding/json"
	"strings"

	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// maxConfigReads bounds the reads that a node answers at once.
const maxConfigReads = 64

// The subjects of the commands. Arguments that do not decode ask for the most, and are refused after that.

func oneValue(args json.RawMessage, r *auth.Request) {
	var q wire.ConfigQuery
	if json.Unmarshal(args, &q) == nil {
		r.Value = q.Name
	}
	r.Prefix = r.Value == ""
}

func valuesByPrefix(args json.RawMessage, r *auth.Request) {
	oneValue(args, r)
	r.Prefix = true
}

// serveConfigRead answers from a state that has every change which was committed before the request came.
func serveConfigRead(read func(state *liveconfig.State, name string, answer *wire.ConfigAnswer)) func(*Module, *adminCall) (any, error) {
	return func(m *Module, call *adminCall) (any, error) {
		var q wire.ConfigQuery
		if err := call.decode(&q); err != nil {
			return nil, err
		}
		sayWait(call.conn)
		// After a restore, the counts are about to leap until the first term's opening batch is applied.
		if !m.catchUp() || m.diverged() || m.link.Progress().History.Incarnation == 0 {
			return nil, &refusal{Code: schema.RefusalBusy, Text: "the node has no leader, or its service is behind"}
		}
		state, _ := m.link.Config()
		answer := wire.ConfigAnswer{Version: state.Version, Decided: state.Decided, Limits: map[string]int64{}}
		read(state, q.Name, &answer)
		return answer, nil
	}
}

func readNothing(*liveconfig.State, string, *wire.ConfigAnswer) {}

func getValue(state *liveconfig.State, name string, answer *wire.ConfigAnswer) {
	if v := state.Get(name); v != nil {
		answer.Values = append(answer.Values, *v)
	}
	addLimits(state.Limits, answer, func(limit string) bool { return limit == name })
}

func listValues(state *liveconfig.State, prefix string, answer *wire.ConfigAnswer) {
	for _, v := range state.List(prefix) {
		answer.Values = append(answer.Values, *v)
	}
	addLimits(state.Limits, answer, func(limit string) bool { return strings.HasPrefix(limit, prefix) })
}

func addLimits(limits batch.Limits, answer *wire.ConfigAnswer, wanted func(name string) bool) {
	for _, limit := range limits.All() {
		if name := liveconfig.Reserved + limit.Key; wanted(name) {
			answer.Limits[name] = *limit.Value
		}
	}
}

func listChanges(state *liveconfig.State, name string, answer *wire.ConfigAnswer) {
	answer.Changes, answer.Trimmed = state.History(name), state.Trimmed()
}

func changeOf(call *adminCall) (*batch.ConfigChange, error) {
	var args wire.ConfigChange
	if err := call.decode(&args); err != nil {
		return nil, err
	}
	change := &batch.ConfigChange{
		Since: args.Since, Name: args.Name, Text: string(args.Text), DependsOn: args.DependsOn, Delete: args.Delete, Principal: call.who.Name,
	}
	if change.Compare = args.IfVersion != nil; change.Compare {
		change.IfVersion = *args.IfVersion
	}
	if len(args.ID) != len(change.ID) {
		return nil, declined("a change's id has %d bytes, not %d", len(change.ID), len(args.ID))
	}
	copy(change.ID[:], args.ID)
	// An entry that fails this check would stop every member that reads it.
	if err := change.Check(); err != nil {
		return nil, declined("%w", err)
	}
	return change, nil
}

func (m *Module) serveConfigChange(call *adminCall) (any, error) {
	change, err := changeOf(call)
	if err != nil {
		return nil, err
	}
	applied, err := m.act(call, batch.ClusterActionRequest{Action: schema.ActionConfigure, Change: change})
	if applied.Config.Panic != "" {
		m.logger.Warn("the service panicked in OnConfigCheck", "name", change.Name, "panic", applied.Config.Panic)
	}
	return applied.Config.Outcome, err
}
