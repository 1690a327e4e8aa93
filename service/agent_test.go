package service

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func TestNothingAboveTheCommitPositionReachesAHook(t *testing.T) {
	r := startedRig(t, script{})
	r.append(messages(1, 1, "committed"))
	r.append(messages(1, 2, "to be replaced"))
	require.NoError(t, r.work())
	assert.Empty(t, r.calls())

	r.log.commit++
	require.NoError(t, r.work())
	assert.Equal(t, []string{"1: committed"}, r.calls())

	r.log.entries = r.log.entries[:r.log.commit]
	r.elect(2)
	assert.Equal(t, []string{"term 2"}, r.calls())
}

func TestTheFenceSkipsWhatItMust(t *testing.T) {
	// Term 2 has had batches 0 and 1 when each of these arrives.
	opening := &batch.NewLeadershipTerm{Leader: 3}
	for name, skipped := range map[string]struct {
		entryTerm, term Term
		number          uint64
		leadership      *batch.NewLeadershipTerm
	}{
		"a deposed leader's batch, forwarded":   {entryTerm: 2, term: 1, number: 2},
		"this leader's batch in a later term":   {entryTerm: 3, term: 2, number: 2},
		"a batch after one that was dropped":    {entryTerm: 2, term: 2, number: 3},
		"a batch that was proposed twice":       {entryTerm: 2, term: 2, number: 1},
		"a batch 0 that was proposed twice":     {entryTerm: 2, term: 2, leadership: opening},
		"a deposed leader's batch 0, forwarded": {entryTerm: 4, term: 3, leadership: opening},
		"a batch whose batch 0 was dropped":     {entryTerm: 3, term: 3, number: 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := startedRig(t, script{onInit: func(s *script) { s.schedule(1, 5000) }})
			r.elect(2)
			r.tick(200)
			r.calls()
			unchanged := control.Progress{AppVersion: 1, Term: 2, NextBatch: 2, Time: 200, Deadline: 5000, HasTimer: true, Sessions: 1, Timers: 1, Digest: r.link.Progress().Digest}
			unchanged.History = r.link.Progress().History

			b := messages(1, 1, "skipped")
			b.Term, b.Number, b.Leadership, b.Time = skipped.term, skipped.number, skipped.leadership, 9000
			r.appendRaw(skipped.entryTerm, b)
			r.commit()
			assert.Empty(t, r.calls())
			unchanged.Applied = r.log.commit
			assert.Equal(t, unchanged, r.link.Progress())

			r.apply(messages(1, 1, "next"))
			assert.Equal(t, []string{"1: next"}, r.calls())
		})
	}
}

func TestInitComesOnceAndFirst(t *testing.T) {
	r := newRig(t, script{})
	r.command(control.JoinLog{})
	r.elect(1)
	r.elect(2)
	assert.Equal(t, []string{"init", "term 1", "term 2"}, r.calls())
}

func TestClusterTimeNeverGoesBackAndPositionsCountHooks(t *testing.T) {
	var times []time.Time
	var positions []Position
	r := startedRig(t, script{onMessage: func(s *script, _ *ClientSession, _ string) {
		times, positions = append(times, s.Time()), append(positions, s.Position())
	}})
	r.time = 500
	first := r.apply(messages(1, 1, "a", "b"))
	r.time = 300
	r.apply(messages(1, 3, "c"))
	at := time.Unix(0, 500).UTC()
	assert.Equal(t, []time.Time{at, at, at}, times)
	assert.Equal(t, []Position{{Entry: first, Index: 1}, {Entry: first, Index: 2}, {Entry: first + 1, Index: 1}}, positions)
}

func TestEachServiceAck(t *testing.T) {
	failure := errors.New("no room")
	var snapshotErr error
	r := newRig(t, script{onSnapshot: func(*script) error { return snapshotErr }})
	acks := func() (acks []control.ServiceAck) {
		for _, event := range r.events() {
			if ack, ok := event.(control.ServiceAck); ok {
				acks = append(acks, ack)
			}
		}
		return acks
	}

	r.command(control.JoinLog{})
	assert.Equal(t, []control.ServiceAck{{ID: 0, Kind: control.AckStart}, {ID: 1, Kind: control.AckJoin}}, acks())

	r.elect(1)
	r.apply(action(schema.ActionSnapshot))
	assert.Equal(t, []control.ServiceAck{{ID: 2, Position: 3, Kind: control.AckSnapshot}}, acks())
	assert.Contains(t, r.images, LogPosition(3))

	r.tick(200)
	assert.Empty(t, acks())

	snapshotErr = failure
	r.command(control.TakeSnapshot{})
	failed := acks()
	require.Len(t, failed, 1)
	assert.ErrorIs(t, failed[0].Err, failure)
	assert.NotContains(t, r.images, LogPosition(4))

	snapshotErr = nil
	r.command(control.TakeSnapshot{})
	assert.Equal(t, []control.ServiceAck{{ID: 4, Position: 4, Kind: control.AckSnapshot}}, acks())

	r.calls()
	r.command(control.TerminationPosition{Position: 5})
	assert.Empty(t, acks())
	r.append(connect("in time", 0, 1))
	r.apply(connect("too late", 0, 1))
	assert.Equal(t, []control.ServiceAck{{ID: 5, Position: 5, Kind: control.AckTermination}}, acks())
	assert.Equal(t, []string{"open 1", "terminate"}, r.calls())
}

func TestOnlyTheNamedMemberTakesASnapshot(t *testing.T) {
	r := startedRig(t, script{})
	r.apply(batch.Batch{Action: batch.ClusterActionRequest{Action: schema.ActionSnapshot, Taker: 2}})
	assert.Empty(t, r.images)
	position := r.apply(batch.Batch{Action: batch.ClusterActionRequest{Action: schema.ActionSnapshot, Taker: 1}})
	assert.Contains(t, r.images, position)
}

func TestAfterAShutdownTheAgentWaitsToBeToldWhetherItIsPast(t *testing.T) {
	r := startedRig(t, script{})
	position := r.apply(action(schema.ActionShutdown))
	r.elect(2)
	assert.Contains(t, r.images, position)
	assert.Empty(t, r.calls())

	r.command(control.JoinLog{})
	assert.Equal(t, []string{"term 2"}, r.calls())
}

func TestAPanicNamesWhereItHappened(t *testing.T) {
	r := startedRig(t, script{onMessage: func(_ *script, c *ClientSession, msg string) {
		c.Offer([]byte(msg))
		if msg == "poison" {
			panic("boom")
		}
	}})
	r.append(messages(1, 1, "fine", "poison", "never"))
	err := r.tryCommit()
	require.ErrorContains(t, err, `the service panicked at position 4, in session 1, on message 2: "boom"`)
	assert.ErrorContains(t, err, "agent_test.go")
	assert.Equal(t, []string{"1: fine", "1: poison"}, r.calls())
	assert.Empty(t, r.published(1))
}

func TestALocalHookMayNotChangeReplicatedState(t *testing.T) {
	for what, change := range map[string]func(*script){
		"Offer":         func(s *script) { s.Session(1).Offer(nil) },
		"Close":         func(s *script) { s.Session(1).Close(0, "") },
		"ScheduleTimer": func(s *script) { s.schedule(1, 1) },
		"CancelTimer":   func(s *script) { s.CancelTimer(0, 1) },
		"Rand":          func(s *script) { s.Rand().Uint64() },
	} {
		t.Run(what, func(t *testing.T) {
			want := what + " was called from OnStart, OnTakeSnapshot, OnQuery, OnTerminate or outside any hook"
			r := startedRig(t, script{onSnapshot: func(s *script) error { change(s); return nil }})
			r.append(action(schema.ActionSnapshot))
			require.NoError(t, r.tryCommit())
			assert.Empty(t, r.images)

			r = startedRig(t, script{onStop: change})
			position := r.apply(action(schema.ActionSnapshot))
			r.link.Commands <- control.TerminationPosition{}
			assert.ErrorContains(t, r.work(), want)

			restarted := newRig(t, script{onStart: change})
			restarted.images[position] = r.images[position]
			restarted.link.Commands <- control.JoinLog{Image: position}
			assert.ErrorContains(t, restarted.work(), want)
		})
	}
}

func TestAnEntryOfAnUnknownKindStopsTheAgent(t *testing.T) {
	r := startedRig(t, script{})
	r.append(messages(1, 1, "from the future"))
	r.log.entries[3].Data[7] = '3'
	assert.ErrorContains(t, r.tryCommit(), "log entry 4 cannot be applied")
	assert.Empty(t, r.calls())
}
