package server

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/consensus/core"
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

// readConfig answers from a state that has every change which was committed before the request came.
func (c *Commands) readConfig(read func(state *liveconfig.State, name string, answer *wire.ConfigAnswer)) func(*request) (any, error) {
	return withArgs(func(r *request, q wire.ConfigQuery) (wire.ConfigAnswer, error) {
		r.sendWait()
		// After a restore, the counts are about to leap until the first term's opening batch is applied.
		if !c.Replica.Reads.CatchUp(r.ctx) || c.Replica.Health.Diverged() || c.Replica.incarnation() == 0 {
			// A client stays with a busy node that it has been sent to, though that may have handed over since.
			_, err := c.Leader.Leading()
			return wire.ConfigAnswer{}, cmp.Or(err, busy("the leader cannot reach a majority, or its service is behind"))
		}
		state, _ := c.Replica.Link.Config()
		answer := wire.ConfigAnswer{Version: state.Version, Decided: state.Decided, Limits: map[string]int64{}}
		read(state, q.Name, &answer)
		return answer, nil
	})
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

func addLimits(limits lockstep.Limits, answer *wire.ConfigAnswer, wanted func(name string) bool) {
	for _, limit := range batch.AllLimits(&limits) {
		if name := liveconfig.Reserved + limit.Key; wanted(name) {
			answer.Limits[name] = *limit.Value
		}
	}
}

func listChanges(state *liveconfig.State, name string, answer *wire.ConfigAnswer) {
	answer.Changes, answer.Trimmed = state.History(name), state.Trimmed()
}

func changeOf(args wire.ConfigChange, principal string) (*batch.ConfigChange, error) {
	change := &batch.ConfigChange{
		Since: args.Since, Name: args.Name, Text: string(args.Text), DependsOn: args.DependsOn, Delete: args.Delete, Principal: principal,
	}
	if args.IfVersion != nil {
		change.Compare, change.IfVersion = true, *args.IfVersion
	}
	if len(args.ID) != len(change.ID) {
		return nil, core.Declinef("a change's id has %d bytes, not %d", len(change.ID), len(args.ID))
	}
	copy(change.ID[:], args.ID)
	// An entry that fails this check would stop every member that reads it.
	if err := change.Check(); err != nil {
		return nil, &core.Declined{Reason: err}
	}
	return change, nil
}

func (c *Commands) changeConfig(r *request, args wire.ConfigChange) (liveconfig.Outcome, error) {
	change, err := changeOf(args, r.who.Name)
	if err != nil {
		return liveconfig.Outcome{}, err
	}
	applied, err := c.turns.act(r.turn, batch.ClusterActionRequest{Action: schema.ActionConfigure, Change: change})
	if applied.Config.Panic != "" {
		c.Logger.Warn("the service panicked in OnConfigCheck", "name", change.Name, "panic", applied.Config.Panic)
	}
	return applied.Config.Outcome, err
}
