package core

import (
	"testing"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func TestADrainHoldsEverythingBackAndLosesNothing(t *testing.T) {
	l := newLeader(t)
	request := func() {
		l.node.leadership.requestAction(batch.ClusterActionRequest{Action: schema.ActionSnapshot})
		l.step(nil)
	}
	request()
	require.True(t, l.Handover.SetDraining(2, true))
	request()
	require.Len(t, l.proposed, 1)
	assert.False(t, l.Handover.Drained(2), "a batch is in flight")

	l.seen.Progress = control.Progress{Term: 2, NextBatch: 2, HasTimer: true}
	l.step(nil)
	assert.False(t, l.Handover.Drained(2), "its operator has not been answered")
	l.step(control.ActionApplied{Term: 2, Number: 1})
	_, due := l.UntilTimer()
	assert.True(t, l.Handover.Drained(2))
	assert.False(t, due, "a timer that can get no tick must not spin the loop")
	l.pass(time.Second)
	require.Len(t, l.proposed, 1)

	l.Handover.SetDraining(2, false)
	l.step(nil)
	assert.Len(t, l.proposed, 2)
}

func TestClientsAreSentToTheSuccessorAndWaitingActionsAreEnded(t *testing.T) {
	l := newLeader(t)
	c := l.connect(outbox.New(1, run.Run{First: 1}))
	proposed, err := l.Request(2, batch.ClusterActionRequest{Action: schema.ActionSuspend})
	require.NoError(t, err)
	l.step(nil)
	l.Handover.SetDraining(2, true)
	queued, err := l.Request(2, batch.ClusterActionRequest{Action: schema.ActionResume})
	require.NoError(t, err)

	l.Handover.SetSuccessor(3)
	l.seen.Raft.SetLeader(3, 0)
	l.step(nil)
	assert.Equal(t, []NoticeKind{Accepted, Redirected}, l.notices[c])
	assert.Equal(t, lockstep.MemberID(3), c.Successor)
	_, err = proposed.Result()
	require.ErrorIs(t, err, ErrDeposed)
	_, err = queued.Result()
	assert.Equal(t, &NotLeader{}, err, "it is in no batch, so it can be asked for again")
	_, err = l.Leading()
	assert.Equal(t, &NotLeader{Leader: 3}, err)
}
