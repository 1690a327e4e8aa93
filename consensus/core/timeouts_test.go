package core

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const graceAndTimeout = failoverGrace + defaultDisconnectTimeout

func newOutboxes(count lockstep.SessionID) (boxes []*outbox.Outbox) {
	for id := range count {
		boxes = append(boxes, outbox.New(id+1, run.Run{First: 1}))
	}
	return boxes
}

func newPatientLeader(t *testing.T) *leader {
	l := newLeader(t)
	l.node.config.SessionTimeout = time.Hour
	return l
}

// reelect begins a term after a time with no leader. The term knows only what the log says of the sessions.
func (l *leader) reelect(boxes ...*outbox.Outbox) {
	term := l.seen.Raft.Term + 1
	l.seen.Raft.SetLeader(term, 0)
	l.proposed, l.talking = nil, nil
	l.pass(2 * time.Second)
	l.seen.Raft.SetLeader(term, 1)
	l.step(nil)
	l.endings()
	started := control.LeadershipStarted{Term: term, Config: &liveconfig.State{Limits: testLimits}}
	for _, box := range boxes {
		acked, _ := box.Span()
		started.Sessions = append(started.Sessions, control.Session{Outbox: box, Epoch: 1, Acked: acked, Silence: l.silences[box.Session]})
	}
	l.step(started)
}

// serveUntilEnding has terms of one length follow each other, and returns how long they have served by the first ending.
func (l *leader) serveUntilEnding(term time.Duration, begin func()) (time.Duration, schema.Ending) {
	for served := time.Duration(0); served < time.Minute; served += SweepInterval {
		if served%term == 0 {
			begin()
		}
		l.pass(SweepInterval)
		if endings := l.endings(); len(endings) > 0 {
			return served + SweepInterval, endings[0]
		}
	}
	return time.Minute, schema.EndingNone
}

func TestSilenceAddsUpAcrossTermsBesideAClientThatFollowsEachLeader(t *testing.T) {
	for _, term := range []time.Duration{100 * time.Millisecond, 450 * time.Millisecond, time.Second, 3 * time.Second} {
		for want, sessionTimeout := range map[schema.Ending]time.Duration{schema.EndingDisconnected: time.Hour, schema.EndingExpired: time.Second} {
			l, boxes := newLeader(t), newOutboxes(2)
			l.node.config.SessionTimeout = sessionTimeout
			served, ending := l.serveUntilEnding(term, func() {
				l.reelect(boxes...)
				l.talking = append(l.talking, l.connect(boxes[1]))
			})
			assert.Equal(t, want, ending, "terms of %v", term)
			assert.Greater(t, served, graceAndTimeout, "terms of %v", term)
			assert.LessOrEqual(t, served, graceAndTimeout*8/7+SweepInterval, "terms of %v", term)
		}
	}
}

func TestOnlyTheTimeForWhichASlowConsumerIsConnectedAddsUpAcrossTerms(t *testing.T) {
	l, box := newLeader(t), outbox.New(1, run.Run{First: 8})
	box.Append(0, make([]byte, 2*testLimits.OutboxSoftBytes))
	box.Release(box.Publish(outbox.Update{}))
	served, ending := l.serveUntilEnding(300*time.Millisecond, func() {
		l.reelect(box)
		l.pass(3 * time.Second)
		c := l.connect(box)
		require.NoError(t, c.Ingress(wire.Ingress{Received: 7}))
		l.talking = append(l.talking, c)
	})
	assert.Equal(t, schema.EndingSlowConsumer, ending)
	assert.Greater(t, served, time.Second)
	assert.LessOrEqual(t, served, 1200*time.Millisecond)
}

// owingSessions have replies that their client must ack, and the ending that follows if it does not.
func owingSessions() map[schema.Ending]*outbox.Outbox {
	full, closed := outbox.New(1, run.Run{First: 1}), outbox.New(1, run.Run{First: 1})
	full.Append(0, make([]byte, 2*testLimits.OutboxSoftBytes))
	full.Release(full.Publish(outbox.Update{}))
	closed.Release(closed.Publish(outbox.Update{Close: lockstep.CloseReason{Cause: lockstep.ClosedByService}}))
	return map[schema.Ending]*outbox.Outbox{schema.EndingSlowConsumer: full, schema.EndingExpired: closed}
}

func TestTimeAwayIsNotTimeWithoutAnAck(t *testing.T) {
	const expiry = time.Minute
	for name, leave := range map[string]func(*Connection){
		"it hangs up":          (*Connection).Drop,
		"its packets are lost": func(*Connection) {},
	} {
		for want, box := range owingSessions() {
			l := newLeader(t)
			l.node.config.SessionTimeout = expiry
			c := l.connect(box)
			l.node.leadership.sessions[1].Timeouts.Disconnect = expiry
			leave(c)
			l.pass(expiry - time.Second)
			l.talking = append(l.talking, l.connect(box))
			l.pass(expiry - 3*time.Second)
			require.Empty(t, l.endings(), "%s, %v", name, want)
			l.pass(3*time.Second + SweepInterval)
			assert.Equal(t, []schema.Ending{want}, slices.Compact(l.endings()), name)
		}
	}
}

func TestASessionThatOwesAnAckStillEnds(t *testing.T) {
	for want, box := range owingSessions() {
		l := newLeader(t)
		l.connect(box).Drop()
		l.pass(time.Second + SweepInterval)
		assert.Equal(t, []schema.Ending{schema.EndingExpired}, l.endings(), "its client stays away")

		l = newLeader(t)
		_, ending := l.serveUntilEnding(500*time.Millisecond, func() { l.connect(box).Drop() })
		assert.Equal(t, want, ending, "its client keeps coming back, and is gone before each sweep")
	}
}

func TestAClientThatIsHeardHasItsWholeGraceAgain(t *testing.T) {
	l, box := newPatientLeader(t), newOutboxes(1)[0]
	for range 5 {
		l.reelect(box)
		l.pass(graceAndTimeout)
		c := l.connect(box)
		l.pass(defaultDisconnectTimeout)
		require.NotZero(t, l.silences[1].Silent)
		l.talking = append(l.talking, c)
		l.pass(SweepInterval)
		require.Empty(t, l.endings())
	}
}

func TestSilenceCostsTheLogLittleAndHeartbeatsNothing(t *testing.T) {
	l, box := newPatientLeader(t), newOutboxes(1)[0]
	c, s := l.connect(box), l.node.leadership.sequencer
	for range 20 {
		c.Arrived(c.arrived + 1)
		l.pass(2 * c.Greeting.Heartbeat)
	}
	assert.EqualValues(t, 1, s.nextNumber)

	for range time.Hour / (2 * time.Second) / 2 {
		l.pass(2 * time.Second)
		l.endings()
	}
	assert.Less(t, s.nextNumber, uint64(100))
	assert.Greater(t, l.silences[1].Silent, 25*time.Minute)
}

func TestTheLeadersOwnOutageIsNoSilenceAndGivesTheGrace(t *testing.T) {
	for name, outage := range map[string]func(*leader){
		"it cannot commit": func(l *leader) {
			l.cutOff = true
			l.pass(time.Minute)
			l.cutOff = false
		},
		"it is frozen, and then reads what was sent meanwhile": func(l *leader) {
			l.seen.Now += time.Minute
			for range 2 {
				l.node.leadership.sessions[1].connection.arrived++
				l.pass(SweepInterval)
			}
		},
	} {
		l := newPatientLeader(t)
		l.connect(newOutboxes(1)[0])
		l.pass(SweepInterval)
		outage(l)
		require.Empty(t, l.endings(), name)
		l.pass(failoverGrace)
		require.Empty(t, l.endings(), name)
		l.pass(defaultDisconnectTimeout + SweepInterval)
		assert.Equal(t, []schema.Ending{schema.EndingDisconnected}, slices.Compact(l.endings()), name)
	}
}

func TestAServiceThatIsBehindExcusesOnlyThoseWhoMayBeQueueing(t *testing.T) {
	l, boxes := newPatientLeader(t), newOutboxes(3)
	l.reelect(boxes...)
	l.connect(boxes[0])
	_, err := l.Connect(wire.Connect{Session: 2, Connection: 2}, Caller{})
	require.NoError(t, err)
	l.cutOff = true
	for range time.Minute / SweepInterval {
		l.seen.Raft.Commit(l.seen.Raft.Term, l.node.leadership.sequencer.nextNumber-1)
		l.pass(SweepInterval)
	}
	sessions := l.node.leadership.sessions
	assert.True(t, sessions[1].Disconnected, "it is connected, and says nothing")
	assert.False(t, sessions[2].Disconnected, "it waits for its answer")
	assert.False(t, sessions[3].Disconnected, "it may be waiting for its turn to dial")
}

func TestACrowdThatQueuesThroughSeveralTermsIsNotDisconnected(t *testing.T) {
	l, boxes := newLeader(t), newOutboxes(40)
	// The clients come in turn, two a second, and each goes to the back of the queue when its leader is lost.
	for turn := range 100 {
		if turn%3 == 0 {
			l.reelect(boxes...)
		}
		l.pass(crowdPause / 2)
		require.Empty(t, l.endings(), "turn %d", turn)
		l.talking = append(l.talking, l.connect(boxes[turn%len(boxes)]))
		l.pass(SweepInterval)
	}
}
