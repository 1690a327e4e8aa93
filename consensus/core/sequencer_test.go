package core

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

var testLimits = lockstep.Limits{MaxMessageBytes: 1 << 10, MaxSessions: 10, MaxTimers: 10, OutboxSoftBytes: 1 << 10, OutboxHardBytes: 1 << 20}

func startedSequencer() *sequencer {
	s := newSequencer(3, batch.NewLeadershipTerm{Leader: 1, Limits: testLimits}, 1<<30, new(Output))
	s.next(0)
	s.started = true
	passAll(s)
	return s
}

func passAll(s *sequencer) { s.applied(control.Progress{Term: s.term, NextBatch: s.nextNumber}) }

func newSource(session lockstep.SessionID) *source {
	return &source{outbox: outbox.New(session, run.Run{First: 1}), epoch: 1, traffic: new(traffic)}
}

func messagesOf(count int) run.Run {
	var q run.Queue
	for range count {
		q.Append(60)
	}
	return q.Take(math.MaxInt)
}

func nextBatch(t *testing.T, s *sequencer, now int64) *batch.Batch {
	entry := s.next(now)
	if entry == nil {
		return nil
	}
	var b batch.Batch
	require.NoError(t, b.Decode(slices.Clone(entry)))
	return &b
}

func TestATermOpensWithBatchZeroAndThenWaitsForTheService(t *testing.T) {
	s := newSequencer(3, batch.NewLeadershipTerm{Leader: 1, Limits: testLimits}, 1<<30, new(Output))
	s.connects = append(s.connects, batch.Connect{Request: 1})
	assert.Equal(t, &batch.Batch{Term: 3, Time: 50, Leadership: &batch.NewLeadershipTerm{Leader: 1, Limits: testLimits}}, nextBatch(t, s, 50))
	s.committed(0)
	assert.Nil(t, s.next(60))
	s.started = true
	assert.Equal(t, &batch.Batch{Term: 3, Number: 1, Time: 70, Connects: []batch.Connect{{Request: 1}}}, nextBatch(t, s, 70))
}

func TestAResumeFollowsBatchZeroAtOnceWhileAnOpenWaits(t *testing.T) {
	s := newSequencer(3, batch.NewLeadershipTerm{Leader: 1, Limits: testLimits}, 1<<30, new(Output))
	open, resume := batch.Connect{Request: 1}, batch.Connect{Request: 2, Session: 7}
	s.connects = append(s.connects, open, resume)
	assert.Empty(t, nextBatch(t, s, 50).Connects)
	assert.Equal(t, &batch.Batch{Term: 3, Number: 1, Time: 50, Connects: []batch.Connect{resume}}, nextBatch(t, s, 50))
	s.committed(1)
	assert.Nil(t, s.next(60))
	assert.Equal(t, []batch.Connect{open}, s.connects)
}

func TestABatchLeavesAtOnceIfThereIsRoomAndGrowsWhileThereIsNone(t *testing.T) {
	s, from := startedSequencer(), newSource(1)
	for range baseUncommitted {
		s.offer(from, messagesOf(1), 0)
		assert.EqualValues(t, 1, nextBatch(t, s, 0).Runs[0].Messages.Count)
	}
	for range 5 {
		s.offer(from, messagesOf(1), 0)
		assert.Nil(t, s.next(0))
	}
	s.committed(1)
	grown := nextBatch(t, s, 0).Runs[0].Messages
	assert.EqualValues(t, baseUncommitted+1, grown.First)
	assert.EqualValues(t, 5, grown.Count)
}

func TestALaggingServiceHoldsTheLogBackAndItsBatchesAreKept(t *testing.T) {
	s, from := startedSequencer(), newSource(1)
	var entries [][]byte
	for {
		s.offer(from, messagesOf(1), 0)
		entry := s.next(0)
		if entry == nil {
			break
		}
		entries = append(entries, slices.Clone(entry))
		s.committed(s.nextNumber - 1)
	}
	require.Len(t, entries, baseUnapplied)

	s.applied(control.Progress{Term: 2, NextBatch: 99})
	assert.Nil(t, s.next(0), "the fence of another term says nothing")
	s.applied(control.Progress{Term: 3, NextBatch: 2})
	assert.NotNil(t, s.next(0))
	for i, entry := range entries[1:] {
		assert.Equal(t, entry, s.inFlight[i].entry)
	}
}

func TestAHeavySessionFillsTheBatchButCrowdsNobodyOut(t *testing.T) {
	s := startedSequencer()
	s.offer(newSource(1), messagesOf(20000), 0)
	for session := range lockstep.SessionID(100) {
		s.offer(newSource(session+2), messagesOf(2), 0)
	}
	counts, size := map[lockstep.SessionID]uint32{}, 0
	for _, r := range nextBatch(t, s, 0).Runs {
		counts[r.Session] += r.Messages.Count
		size += len(r.Messages.Bytes)
	}
	assert.Len(t, counts, 101)
	assert.InEpsilon(t, minPipelineBytes/2, size, 0.05)
}

func TestWhenNotAllFitThoseLeftOutGoFirst(t *testing.T) {
	s := startedSequencer()
	for session := range lockstep.SessionID(100) {
		s.offer(newSource(session+1), messagesOf(400), 0)
	}
	first := nextBatch(t, s, 0).Runs
	require.Less(t, len(first), 100)
	assert.Equal(t, first[len(first)-1].Session+1, nextBatch(t, s, 0).Runs[0].Session)
}

func TestASessionWithAFullOutboxWaitsWhileItsAckPasses(t *testing.T) {
	s, from := startedSequencer(), newSource(1)
	from.outbox.Append(0, make([]byte, testLimits.OutboxSoftBytes))
	from.outbox.Publish(outbox.Update{})
	s.offer(from, messagesOf(1), 0)
	assert.Nil(t, s.next(0))

	s.offer(from, run.Run{}, 1)
	ack := nextBatch(t, s, 0).Runs[0]
	assert.EqualValues(t, 1, ack.Received)
	assert.Zero(t, ack.Messages.Count)

	from.outbox.Ack(1)
	from.outbox.Publish(outbox.Update{})
	assert.EqualValues(t, 1, nextBatch(t, s, 0).Runs[0].Messages.Count)
}

func TestAnActionIsAloneAndSuspensionHoldsOnlyRunsOpensAndTicks(t *testing.T) {
	s, from := startedSequencer(), newSource(1)
	request := func(kind schema.Action) *batch.Batch {
		s.actions = append(s.actions, &Action{request: batch.ClusterActionRequest{Action: kind}})
		defer passAll(s)
		return nextBatch(t, s, 0)
	}
	s.offer(from, messagesOf(1), 0)
	s.connects = []batch.Connect{{Request: 1}, {Request: 2, Session: 5}}
	s.ends = []batch.End{{Session: 6, Ending: schema.EndingClient}}
	assert.Equal(t, &batch.Batch{Term: 3, Number: 1, Action: batch.ClusterActionRequest{Action: schema.ActionSuspend}}, request(schema.ActionSuspend))
	assert.Equal(t, &batch.Batch{
		Term: 3, Number: 2, Connects: []batch.Connect{{Request: 2, Session: 5}}, Ends: []batch.End{{Session: 6, Ending: schema.EndingClient}},
	}, nextBatch(t, s, 0))
	s.applied(control.Progress{Term: 3, NextBatch: 3, HasTimer: true})
	assert.Nil(t, s.next(10))

	request(schema.ActionResume)
	resumed := nextBatch(t, s, 0)
	assert.Equal(t, []batch.Connect{{Request: 1}}, resumed.Connects)
	assert.Len(t, resumed.Runs, 1)

	passAll(s)
	request(schema.ActionShutdown)
	s.offer(from, messagesOf(1), 0)
	assert.Nil(t, request(schema.ActionSnapshot))
}

func TestTheLogRunsOnlySoFarAheadOfWhatIsConfirmed(t *testing.T) {
	s, from := startedSequencer(), newSource(1)
	s.offer(from, messagesOf(1), 0)
	s.applied(control.Progress{Term: 3, NextBatch: 1, Applied: baseUnconfirmed, HasTimer: true})
	assert.Nil(t, s.next(0))
	_, ticks := s.untilTick(0)
	assert.False(t, ticks)
	s.released = 1
	assert.NotNil(t, s.next(0))
}

func TestASnapshotWaitsUntilAllBeforeItIsConfirmed(t *testing.T) {
	s := startedSequencer()
	s.applied(control.Progress{Term: 3, NextBatch: 1, Applied: 5})
	s.actions, s.released = append(s.actions, &Action{request: batch.ClusterActionRequest{Action: schema.ActionSnapshot}}), 4
	assert.Nil(t, s.next(0))
	s.released = 5
	assert.True(t, nextBatch(t, s, 0).CallsNoHook())
}

func TestATickIsNeverEarlyAndOneAtMostIsInFlight(t *testing.T) {
	s := startedSequencer()
	s.applied(control.Progress{Term: 3, NextBatch: 1, HasTimer: true, Deadline: 100})
	wait, ok := s.untilTick(99)
	assert.True(t, ok)
	assert.Equal(t, time.Nanosecond, wait)
	assert.Nil(t, s.next(99))
	assert.Equal(t, &batch.Batch{Term: 3, Number: 1, Time: 100}, nextBatch(t, s, 100))
	assert.Nil(t, s.next(101))

	s.applied(control.Progress{Term: 3, NextBatch: 2, HasTimer: true, Deadline: 500, Time: 500})
	assert.NotNil(t, s.next(102), "cluster time is ahead of this leader's clock, and has reached the deadline")
}

func sequence(s *sequencer, from *source, messages run.Run) bool {
	s.offer(from, messages, from.received+1)
	defer passAll(s)
	defer s.out.Reset()
	return s.next(0) != nil
}

func TestTheSequencerDoesNotAllocateForAMessageOrABatch(t *testing.T) {
	s, from, messages := startedSequencer(), newSource(1), messagesOf(100)
	assert.Zero(t, testing.AllocsPerRun(100, func() { sequence(s, from, messages) }))
	assert.EqualValues(t, 101*len(messages.Bytes), from.sequenced)
}

// One op is one message.
func BenchmarkSequencer(b *testing.B) {
	s, from, messages := startedSequencer(), newSource(1), messagesOf(1000)
	b.ReportAllocs()
	for i := 0; i < b.N; i += int(messages.Count) {
		if !sequence(s, from, messages) {
			b.Fatal("no batch")
		}
	}
}
