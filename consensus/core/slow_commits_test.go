package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const firstCommitPatience = 600 * time.Millisecond

// timeToAsk is 0 if the leader asks for no election within a limit.
func (l *leader) timeToAsk(limit time.Duration) time.Duration {
	for passed := SweepInterval; passed <= limit; passed += SweepInterval {
		l.pass(SweepInterval)
		if l.Health.WantsElection() != 0 {
			return passed
		}
	}
	return 0
}

// commitAll also has the service apply it.
func (l *leader) commitAll() {
	l.storage.commit, l.seen.Progress.Applied = l.storage.lastProposal, l.storage.lastProposal
}

func TestALeaderWhoseEntriesWaitAsksForAnElectionWithEverMorePatience(t *testing.T) {
	l := newLeader(t)
	l.storage.lastProposal = 1
	for _, patience := range []time.Duration{firstCommitPatience, 2 * firstCommitPatience} {
		assert.Equal(t, patience+SweepInterval, l.timeToAsk(time.Minute))
		assert.Equal(t, l.seen.Raft.Term, l.Health.WantsElection())
		l.seen.Raft.SetLeader(l.seen.Raft.Term+1, 2)
		assert.Zero(t, l.timeToAsk(time.Second))
		assert.Equal(t, SlowLink, l.Health.Obstacle())
		assert.True(t, l.Health.JoinsElection())
		assert.True(t, l.Handover.HasSteppedAside())
		l.seen.Raft.SetLeader(l.seen.Raft.Term+1, 1)
	}

	for range patienceMemory / time.Second {
		l.commitAll()
		l.storage.lastProposal++
		assert.Zero(t, l.timeToAsk(1100*time.Millisecond), "it still needs its greater patience")
	}
	l.commitAll()
	assert.Zero(t, l.timeToAsk(patienceMemory))
	assert.Equal(t, NoObstacle, l.Health.Obstacle())
	l.storage.lastProposal++
	assert.False(t, l.Handover.HasSteppedAside())
	assert.Equal(t, firstCommitPatience+SweepInterval, l.timeToAsk(time.Minute))
	l.Handover.SetSuccessor(2)
	assert.Zero(t, l.Health.WantsElection())
	l.Handover.SetSuccessor(0)

	l.commitAll()
	l.pass(askingTime)
	assert.Zero(t, l.Health.WantsElection(), "nobody has replaced it, and it has come round")
	assert.Equal(t, NoObstacle, l.Health.Obstacle())
}

func TestALeaderAsksForNoElectionIfItIsOnlyBusyOrWaitsForItsOwnLog(t *testing.T) {
	l := newLeader(t)
	for range 20 {
		l.commitAll()
		l.storage.lastProposal += 10
		assert.Zero(t, l.timeToAsk(500*time.Millisecond))
	}
	l.disks.Log.Begun++
	l.pass(200 * time.Millisecond)
	assert.False(t, l.Health.JoinsElection())
	assert.Zero(t, l.timeToAsk(time.Minute))
}

func TestALeaderThatRaftHasDeposedAsksForAnElection(t *testing.T) {
	l := newLeader(t)
	l.pass(SweepInterval)
	l.seen.Raft.SetLeader(2, 0)
	assert.Equal(t, SweepInterval, l.timeToAsk(time.Second))
}
