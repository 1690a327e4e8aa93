package service

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func TestOnlyTheFirstTermOfAnIncarnationBeginsAHistory(t *testing.T) {
	r := startedRig(t, script{})
	last := r.apply(batch.Batch{Action: batch.ClusterActionRequest{Action: schema.ActionSuspend, Dispute: batch.Check{Position: 2}}})
	parent, random := r.agent.replica.history, r.agent.replica.random
	assert.Zero(t, r.link.Progress().History, "no client may be given the parent's, which the agent is only replaying")
	open := func() {
		r.term, r.number = r.term+1, 0
		r.apply(batch.Batch{Leadership: &batch.NewLeadershipTerm{
			Leader: 1, Seed: uint64(r.term), Limits: r.limits, Incarnation: testCluster.Incarnation, Inherited: last,
		}})
	}

	r.time = -1
	open()
	begun := r.link.Progress()
	assert.Greater(t, begun.History.Incarnation, parent.Incarnation, "even by a clock that is behind")
	assert.Equal(t, lockstep.History{Incarnation: begun.History.Incarnation, Parent: parent.Incarnation, After: last}, begun.History)
	assert.True(t, begun.Suspended)
	assert.Zero(t, begun.Dispute, "it is now for an operator to resume")
	assert.NotEqual(t, random, r.agent.replica.random)

	random = r.agent.replica.random
	open()
	assert.Equal(t, begun.History, r.link.Progress().History)
	assert.Equal(t, random, r.agent.replica.random)
}
