package core

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func TestADroppedBatchIsProposedAgainByteForByte(t *testing.T) {
	l := newLeader(t)
	for range 2 {
		l.node.leadership.requestAction(batch.ClusterActionRequest{Action: schema.ActionResume})
	}
	l.step(nil)
	first := slices.Clone(l.proposed)
	require.Len(t, first, 2)

	l.storage.commit = 7
	l.pass(time.Second)
	assert.Len(t, l.proposed, 2, "the agent has yet to read what was committed")

	l.seen.Progress = control.Progress{Applied: 7, Term: 2, NextBatch: 1}
	l.pass(SweepInterval)
	assert.Equal(t, first, l.proposed[2:])

	l.endings()
	l.pass(time.Second)
	assert.Empty(t, l.proposed)
}

// On a slow link, the copies would make the next commit later still, and so bring more copies.
func TestABatchThatIsOnlySlowToCommitIsNotProposedAgain(t *testing.T) {
	l := newLeader(t)
	l.node.leadership.requestAction(batch.ClusterActionRequest{Action: schema.ActionResume})
	l.step(nil)
	l.storage.lastProposal = l.seen.Progress.Applied + 1
	l.pass(time.Minute)
	assert.Len(t, l.proposed, 1)
}

func TestASilentSessionExpiresOnceButNotDuringASuspension(t *testing.T) {
	l := newLeader(t, outbox.New(1, run.Run{First: 1}))
	l.pass(time.Second)
	l.node.leadership.sequencer.suspended = true
	l.pass(time.Minute)
	l.node.leadership.sequencer.suspended = false
	l.pass(time.Second)
	assert.Empty(t, l.endings())
	l.pass(SweepInterval)
	assert.Equal(t, []schema.Ending{schema.EndingExpired}, l.endings())
	l.pass(time.Minute)
	assert.Empty(t, l.endings())
}

func TestAFullOutboxClosesASessionOnlyIfItsAcksStop(t *testing.T) {
	box := outbox.New(1, run.Run{First: 1})
	for range 100 {
		box.Append(0, make([]byte, 100))
	}
	box.Release(box.Publish(outbox.Update{}))
	l := newLeader(t, box)
	s := l.node.leadership.sessions[1]
	keepAlive := func(received uint64, d time.Duration) {
		for range d / SweepInterval {
			s.heard(received, 0)
			l.pass(SweepInterval)
		}
	}
	for received := range uint64(5) {
		keepAlive(received, time.Second)
	}
	assert.Empty(t, l.endings())
	keepAlive(4, SweepInterval)
	assert.Equal(t, []schema.Ending{schema.EndingSlowConsumer}, l.endings())
}

func TestAClientThatHasAckedEverythingIsNotSlow(t *testing.T) {
	box := outbox.New(1, run.Run{First: 1})
	box.Append(0, make([]byte, 2*testLimits.OutboxSoftBytes))
	box.Release(box.Publish(outbox.Update{}))
	l := newLeader(t, box)
	for range 100 {
		l.node.leadership.sessions[1].heard(1, 0)
		l.pass(SweepInterval)
	}
	assert.Empty(t, l.endings())
}

func TestTheLastBatchHasItsPositionBeforeItIsCommitted(t *testing.T) {
	l := newLeader(t)
	l.seen.Progress.Applied, l.seen.Released = 40, 40
	l.step(nil)
	assert.EqualValues(t, 40, l.Handover.LastBatch(2))
	require.NoError(t, l.Clock.Tick())
	l.step(nil)
	assert.EqualValues(t, 41, l.Handover.LastBatch(2))
	l.seen.Progress = control.Progress{Term: 2, NextBatch: 2, Applied: 41}
	l.step(nil)
	assert.EqualValues(t, 41, l.Handover.LastBatch(2))
}

func TestWordFromAnEarlierTermIsIgnored(t *testing.T) {
	l := newLeader(t)
	l.seen.Raft.SetLeader(4, 1)
	l.step(control.LeadershipStarted{Term: 2, Config: &liveconfig.State{Limits: testLimits}, Sessions: []control.Session{{Outbox: outbox.New(1, run.Run{First: 1})}}})
	assert.False(t, l.node.leadership.sequencer.started)
	assert.Empty(t, l.node.leadership.sessions)
}

func TestAFailoverIsNoDisconnectAndASilenceAfterItIs(t *testing.T) {
	l := newLeader(t)
	l.node.config.SessionTimeout = time.Hour
	l.node.leadership.start(control.LeadershipStarted{Config: new(liveconfig.State), Sessions: []control.Session{{Outbox: outbox.New(1, run.Run{First: 1})}}})
	l.pass(failoverGrace)
	assert.Empty(t, l.endings())

	l.connect(l.node.leadership.sessions[1].Outbox)
	l.pass(defaultDisconnectTimeout)
	assert.Empty(t, l.endings())
	l.pass(SweepInterval)
	assert.Equal(t, []schema.Ending{schema.EndingDisconnected}, l.endings())
	l.pass(time.Minute)
	assert.Empty(t, l.endings())
}

func TestACrowdThatIsStillComingBackIsNotDisconnected(t *testing.T) {
	l, started := newLeader(t), control.LeadershipStarted{Config: new(liveconfig.State)}
	l.node.config.SessionTimeout = time.Hour
	for id := range lockstep.SessionID(40) {
		box := outbox.New(id+1, run.Run{First: 1})
		started.Sessions = append(started.Sessions, control.Session{Outbox: box})
	}
	l.node.leadership.start(started)
	for _, s := range started.Sessions[1:] {
		l.talking = append(l.talking, l.connect(s.Outbox))
		l.pass(crowdPause / 2)
	}
	assert.Empty(t, l.endings())
	l.pass(crowdPause)
	assert.Equal(t, []schema.Ending{schema.EndingDisconnected}, l.endings()[:1], "the one that never came")
}
