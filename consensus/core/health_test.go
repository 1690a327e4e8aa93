package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func TestWhatKeepsAMemberFromLeading(t *testing.T) {
	l := newLeader(t)
	obstacle := func() Obstacle {
		l.pass(2*time.Second + SweepInterval)
		return l.Health.Obstacle()
	}
	l.seen.Progress.Applied = 7
	assert.Equal(t, NoObstacle, obstacle())
	assert.Equal(t, Fitness{Steady: true}, l.Health.Fitness(7))
	assert.Equal(t, Behind, l.Health.Fitness(8).Obstacle)
	l.Health.SetDamage("has rot")
	assert.Equal(t, Damaged, obstacle())
	assert.Equal(t, Fitness{Obstacle: Damaged, Steady: true}, l.Health.Fitness(7))
	assert.Equal(t, Behind, l.Health.Fitness(8).Obstacle)
	l.storage.commit = 8
	assert.Equal(t, Behind, obstacle())
	l.seen.Progress.Imaging = true
	assert.Equal(t, Imaging, obstacle())
	assert.Equal(t, "has rot", l.Health.Problem())
	l.SetLowOnSpace(true)
	assert.Equal(t, LowOnSpace, obstacle())
	l.disks.Images.Begun++
	assert.Equal(t, ImagesHung, obstacle())
	l.disks.Streams.Begun++
	assert.Equal(t, StreamsHung, obstacle())
	l.disks.Log.Begun++
	assert.Equal(t, LogHung, obstacle())
	l.Handover.Leave()
	assert.Equal(t, Stopping, obstacle())
}

func TestABusyServiceIsNotBehindAndOneThatHasJustCaughtUpIsNotSteady(t *testing.T) {
	l := newLeader(t)
	for range 20 {
		l.seen.Progress.Applied = l.storage.commit
		l.storage.commit += 10
		l.pass(900 * time.Millisecond)
		require.Equal(t, NoObstacle, l.Health.Obstacle())
	}
	assert.False(t, l.handOver)
	l.pass(200 * time.Millisecond)
	require.Equal(t, Behind, l.Health.Obstacle())

	l.seen.Progress.Applied = l.storage.commit
	l.pass(steadyTime - SweepInterval)
	assert.Equal(t, Fitness{}, l.Health.Fitness(0))
	l.pass(SweepInterval)
	assert.Equal(t, Fitness{Steady: true}, l.Health.Fitness(0))
}

func TestASlowServiceGivesWayOnlyToASteadyMemberAndAHungOneToAny(t *testing.T) {
	l := newLeader(t)
	l.pass(time.Minute)
	assert.False(t, l.handOver, "idle")

	l.storage.commit = 9
	for range 10 {
		l.work++
		l.pass(time.Second)
	}
	assert.True(t, l.handOver)
	assert.True(t, l.Handover.Reason().Admits(Fitness{Steady: true}))
	assert.False(t, l.Handover.Reason().Admits(Fitness{}))
	assert.True(t, l.Handover.Reason().Admits(Fitness{Obstacle: Damaged, Steady: true}))
	assert.Empty(t, l.lines, "all may be as slow")

	l.pass(2 * time.Second)
	assert.Contains(t, l.Handover.Reason().Text, "no progress")
	assert.True(t, l.Handover.Reason().Admits(Fitness{}))

	l.seen.Progress.Applied = 9
	l.pass(SweepInterval)
	assert.Zero(t, l.Handover.Reason(), "it has come round")
}

func TestALeaderKeepsTheLeadWhileItGetsOnWithAnImage(t *testing.T) {
	l := newLeader(t)
	l.storage.commit = 9
	l.seen.Progress = control.Progress{Term: 2, NextBatch: 1, Imaging: true}
	for range 60 {
		l.work++
		l.pass(900 * time.Millisecond)
	}
	assert.False(t, l.handOver)
	l.pass(time.Second)
	assert.True(t, l.Handover.Reason().Comparative, "another may have finished its own")
	l.pass(imagingPatience * 2 * time.Second)
	assert.Equal(t, Reason{Text: "the service makes no progress", Stuck: true}, l.Handover.Reason())
}

func TestANodeElectedInTheMiddleOfASnapshotHandsOverAtOnce(t *testing.T) {
	l := newLeader(t)
	l.seen.Progress = control.Progress{Term: 2, NextBatch: 1, Imaging: true}
	l.seen.Raft.SetLeader(4, 1)
	l.pass(SweepInterval)
	assert.Contains(t, l.Handover.Reason().Text, "in the middle of a snapshot")
}

// write has the log take some time for each of ten writes a second.
func (l *leader) write(each time.Duration, seconds int) {
	for range seconds {
		log := &l.disks.Log
		log.Begun, log.Ended, log.Total = log.Begun+10, log.Ended+10, log.Total+10*each
		l.pass(time.Second)
	}
}

func TestASlowLogGivesWayOnlyToOneThatIsClearlyFaster(t *testing.T) {
	const ms = time.Millisecond
	l := newLeader(t)
	l.write(9*ms, 10)
	l.write(500*ms, 2)
	l.write(ms, 1)
	assert.False(t, l.handOver, "a passing stall")

	l.write(80*ms, 3)
	l.pass(time.Minute)
	require.True(t, l.handOver)
	reason := l.Handover.Reason()
	assert.True(t, reason.Admits(Fitness{Steady: true, Writes: WriteTimes{Known: true, Best: ms, Worst: 20 * ms}}))
	assert.False(t, reason.Admits(Fitness{Steady: true, Writes: WriteTimes{Known: true, Best: ms, Worst: 21 * ms}}))
	assert.False(t, reason.Admits(Fitness{Steady: true, Writes: reason.Writes}))
}

func TestALeaderWhoseLogHangsSendsClientsAwayAndJudgesNone(t *testing.T) {
	l := newLeader(t)
	l.node.config.SessionTimeout = 3 * time.Second
	c := l.connect(outbox.New(1, run.Run{First: 1}))
	l.talking = []*Connection{c}
	l.disks.Log.Begun++
	l.pass(900 * time.Millisecond)
	assert.NotContains(t, l.notices[c], Aborted)
	l.pass(200 * time.Millisecond)
	assert.Contains(t, l.notices[c], Aborted)
	c.Drop()
	_, err := l.Connect(wire.Connect{Connection: 2}, Caller{})
	assert.Equal(t, &NotLeader{}, err)
	l.pass(time.Minute)

	l.disks.Log.Ended++
	l.pass(1500 * time.Millisecond)
	assert.Empty(t, l.endings(), "the client has time to find this leader again")
	_, err = l.Connect(wire.Connect{Connection: 2}, Caller{})
	assert.NoError(t, err)
}

func TestEventsThatWaitForTheirDiskCountAsLag(t *testing.T) {
	l := newLeader(t)
	l.disks.Streams.Begun++
	for range 8 {
		l.pass(ProbeInterval)
		l.Lag.Probed(l.seen.Now, 0)
	}
	assert.True(t, l.Lag.TooHigh())
	l.disks.Streams.Ended++
	l.pass(SweepInterval)
	assert.False(t, l.Lag.TooHigh())
}

func TestAMemberWhoseEveryCommitOfEventsIsSlowIsNeverSteady(t *testing.T) {
	l := newLeader(t)
	for range 5 {
		l.disks.Streams.Begun++
		for range 1500 * time.Millisecond / SweepInterval {
			l.pass(SweepInterval)
			require.False(t, l.Health.Fitness(0).Steady)
		}
		l.disks.Streams.Ended++
	}
}

func TestALogThatHasNotBeenMeasuredIsNoFaster(t *testing.T) {
	slow, restarted := newLeader(t), newLeader(t)
	slow.write(15*time.Millisecond, 3)
	restarted.pass(time.Second)
	assert.False(t, slow.Handover.Reason().Admits(restarted.Health.Fitness(0)))
	restarted.write(time.Millisecond, 3)
	assert.True(t, slow.Handover.Reason().Admits(restarted.Health.Fitness(0)))
}

// Raft may have dropped it, and only a leader whose service keeps up proposes it again.
func TestTheSuccessorOfAStuckLeaderNeedNotWaitForABatchThatIsNotCommitted(t *testing.T) {
	l := newLeader(t)
	require.NoError(t, l.Clock.Tick())
	l.storage.commit = 1
	l.pass(3 * time.Second)
	assert.Zero(t, l.Handover.LastBatch(2))
}

func TestADrainGetsLongerOnASlowDiskOrALongLink(t *testing.T) {
	l := newLeader(t)
	assert.Zero(t, l.Handover.DrainTime())
	l.write(80*time.Millisecond, 3)
	l.node.roundTrip = 100 * time.Millisecond
	assert.Equal(t, 720*time.Millisecond, l.Handover.DrainTime())
}
