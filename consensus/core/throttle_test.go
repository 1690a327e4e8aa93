package core

import (
	"math"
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
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// metered is a leader whose service applies everything at once, and counts each session's messages.
type metered struct {
	*leader
	config  *liveconfig.State
	applied map[lockstep.SessionID]int
	acked   map[lockstep.SessionID]uint64
}

func newMetered(t *testing.T) *metered {
	config, err := new(liveconfig.State).WithBase(batch.WithDefaults(lockstep.Limits{}))
	require.NoError(t, err)
	return &metered{leader: newLeader(t), config: config, applied: map[lockstep.SessionID]int{}, acked: map[lockstep.SessionID]uint64{}}
}

func (m *metered) set(key, text string) {
	change := &batch.ConfigChange{ID: [16]byte{byte(m.config.Decided + 1)}, Since: m.config.Decided, Name: "lockstep.principal_" + key, Text: text}
	next, outcome := m.config.Decide(change, liveconfig.Stamp{}, func(lockstep.Change, lockstep.Limits) error { return nil })
	require.Equal(m.t, liveconfig.Applied, outcome.Verdict, outcome.Reason)
	m.config = next
	m.step(control.ActionApplied{Term: 2, Request: batch.ClusterActionRequest{Action: schema.ActionConfigure, Change: change}, Config: control.ConfigDecided{State: next}})
}

func (m *metered) open(id lockstep.SessionID, principal string) *Connection {
	c, err := m.Connect(wire.Connect{Connection: 1}, Caller{Principal: principal})
	require.NoError(m.t, err)
	m.node.leadership.sequencer.connects = nil
	m.step(control.SessionConnected{Term: 2, Request: c.connect.Request, Session: control.Session{Outbox: outbox.New(id, run.Run{First: 1}), Epoch: 1, Principal: principal}})
	m.talking = append(m.talking, c)
	return c
}

// send gives a connection messages of 60 bytes.
func (m *metered) send(c *Connection, count int) {
	messages := messagesOf(count)
	messages.First = c.source.messages.Last() + 1
	require.NoError(m.t, c.Ingress(wire.Ingress{Messages: messages}))
	m.settle()
}

func (m *metered) settle() {
	for m.step(nil); len(m.proposed) > 0; m.step(nil) {
		var b batch.Batch
		require.NoError(m.t, b.Decode(m.proposed[0]))
		for _, r := range b.Runs {
			m.applied[r.Session] += int(r.Messages.Count)
			m.acked[r.Session] = r.Received
		}
		m.apply(&b)
		m.proposed = m.proposed[1:]
	}
}

func (m *metered) run(d time.Duration) {
	for range d / SweepInterval {
		m.pass(SweepInterval)
		m.settle()
	}
}

func (m *metered) info(id lockstep.SessionID) lockstep.ClientInfo {
	clients, err := m.Clients()
	require.NoError(m.t, err)
	for _, c := range clients {
		if c.ID == id {
			return c
		}
	}
	return lockstep.ClientInfo{}
}

func TestAPrincipalsSessionsShareItsRateAndHoldBackNobodyElse(t *testing.T) {
	for key, text := range map[string]string{"messages_per_second/a": "100", "bytes_per_second/a": "6000"} {
		m := newMetered(t)
		m.set(key, text)
		for id := range lockstep.SessionID(4) {
			m.send(m.open(id+1, "a"), 2000)
		}
		assert.InDelta(t, 100, m.applied[1], 7, "a second's worth passes at once")
		m.send(m.open(5, "b"), 2000)
		assert.Equal(t, 2000, m.applied[5])
		assert.False(t, m.NeedsProgress(), "what is held back costs no work")

		clear(m.applied)
		m.run(20 * time.Second)
		assert.InDelta(t, 2000, m.applied[1]+m.applied[2]+m.applied[3]+m.applied[4], 10, key)
		for id := range lockstep.SessionID(4) {
			assert.InDelta(t, 500, m.applied[id+1], 50, key)
			assert.InDelta(t, 25, m.info(id+1).Rate, 3)
			assert.InDelta(t, 25*60, m.info(id+1).ByteRate, 3*60)
			assert.Equal(t, lockstep.StateThrottled, m.info(id+1).State)
		}
		assert.Equal(t, lockstep.StateConnected, m.info(5).State)

		m.set(key, "unlimited")
		m.run(SweepInterval)
		assert.Equal(t, lockstep.StateConnected, m.info(1).State)
		assert.Equal(t, 2000, m.applied[4])
	}
}

func TestAThrottledSessionsAcksGoOnAndItIsNotSilent(t *testing.T) {
	m := newMetered(t)
	c := m.open(1, "a")
	m.set("messages_per_second", "0")
	m.send(c, 10)
	m.run(time.Minute)
	require.NoError(t, c.Ingress(wire.Ingress{Received: 7}))
	m.settle()
	assert.Zero(t, m.applied[1])
	assert.EqualValues(t, 7, m.acked[1])
	assert.Equal(t, []NoticeKind{Accepted, LimitsChanged}, m.notices[c])
	assert.NotZero(t, m.info(1).LastAck)
}

func TestANewSessionDoesNotRefillItsPrincipalsBucket(t *testing.T) {
	m := newMetered(t)
	m.set("messages_per_second", "100")
	total := 0
	for id := range lockstep.SessionID(10) {
		c := m.open(id+1, "a")
		m.send(c, 100)
		c.Drop()
		m.step(control.SessionRemoved{Term: 2, Session: id + 1})
		m.run(SweepInterval)
		total += m.applied[id+1]
	}
	assert.InDelta(t, 145, total, 2)
	m.run(2 * time.Second)
	assert.Empty(t, m.node.leadership.throttles.all)
}

func TestALightSessionDoesNotStarveItsPrincipalsBusyOne(t *testing.T) {
	m := newMetered(t)
	m.set("messages_per_second", "100")
	busy, light := m.open(1, "a"), m.open(2, "a")
	m.send(busy, 5000)
	clear(m.applied)
	for range 10 * time.Second / SweepInterval {
		m.send(light, 10-(int(light.source.messages.Last())-m.applied[2]))
		m.run(SweepInterval)
	}
	assert.InDelta(t, 500, m.applied[1], 50)
	assert.InDelta(t, 500, m.applied[2], 50)
}

func TestAThrottledPrincipalNeitherKeepsTheLoansNorGainsByThem(t *testing.T) {
	m := newMetered(t)
	m.set("messages_per_second/a", "0")
	debtor, other := m.open(1, "a"), m.open(2, "b")
	frame := len(pastCredit.Messages.Bytes)
	m.node.leadership.sequencer.overdraft.size = frame * 3 / 2
	require.NoError(t, debtor.Borrow(frame))
	m.send(debtor, 1000)
	debtor.Settle()
	m.run(time.Second)
	assert.NotContains(t, m.notices[debtor], Aborted, "nobody else wants a loan")

	require.NoError(t, other.Borrow(frame))
	m.run(SweepInterval)
	require.Contains(t, m.notices[debtor], Aborted)
	debtor.Drop()
	m.run(SweepInterval)
	assert.Contains(t, m.notices[other], LoanGranted)
	assert.Zero(t, m.applied[1])
}

func TestAClosedSessionsMessagesStayOutOfTheLog(t *testing.T) {
	m := newMetered(t)
	m.set("messages_per_second", "1")
	c := m.open(1, "a")
	m.send(c, 10)
	box := c.Outbox()
	box.Release(box.Publish(outbox.Update{Close: lockstep.CloseReason{Cause: lockstep.ClosedByOperator}, Keep: math.MaxInt}))
	credit := c.SequencedBytes()
	m.set("messages_per_second", "unlimited")
	m.run(SweepInterval)
	m.send(c, 10)
	assert.Equal(t, 1, m.applied[1])
	assert.Equal(t, credit, c.SequencedBytes())
	assert.Equal(t, lockstep.StateClosing, m.info(1).State)
}
