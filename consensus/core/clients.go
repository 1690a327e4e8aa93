package core

import (
	"math"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// rateMemory is the time in which what a session has sent comes to count for 1/e.
const rateMemory = 2 * time.Second

// traffic measures what a session puts into batches.
type traffic struct {
	// messages and bytes count since the last sweep.
	messages, bytes int
	rate, byteRate  float64
}

func (t *traffic) sweep(elapsed time.Duration, kept float64) {
	weight := (1 - kept) / elapsed.Seconds()
	*t = traffic{rate: t.rate*kept + float64(t.messages)*weight, byteRate: t.byteRate*kept + float64(t.bytes)*weight}
}

func (l *leadership) measureTraffic(elapsed time.Duration) {
	kept := math.Exp(-elapsed.Seconds() / rateMemory.Seconds())
	for _, s := range l.sessions {
		s.traffic.sweep(elapsed, kept)
	}
}

// Clients describes every session, in no order. It returns a *NotLeader unless this member leads, and knows them.
func (c *Core) Clients() ([]lockstep.ClientInfo, error) {
	l, err := c.node.asLeader()
	if err != nil {
		return nil, err
	} else if !l.sequencer.started {
		return nil, &NotLeader{}
	}
	now, _ := c.Clock.Now() // it is known once the term has started
	clients := make([]lockstep.ClientInfo, 0, len(l.sessions))
	for id, s := range l.sessions {
		info := lockstep.ClientInfo{
			Kind: lockstep.KindSession, ID: id, Name: s.Name, Principal: s.Principal, Address: s.Address, Member: c.node.self, State: s.state(l.limits),
			Rate: math.Round(10*s.traffic.rate) / 10, ByteRate: math.Round(s.traffic.byteRate), UnackedBytes: s.Outbox.Size(),
		}
		if s.ackedAt != 0 {
			info.LastAck = time.Unix(0, now).Add(s.ackedAt - c.node.Now).UTC()
		}
		clients = append(clients, info)
	}
	return clients, nil
}

func (s *session) state(limits *lockstep.Limits) lockstep.ClientState {
	switch {
	case s.Outbox.Closed():
		return lockstep.StateClosing
	case s.Disconnected:
		return lockstep.StateDisconnected
	case s.connection == nil:
		return lockstep.StateAway
	case s.Outbox.Size() > limits.OutboxSoftBytes:
		return lockstep.StateBlocked
	case s.connection.source.parked:
		return lockstep.StateThrottled
	}
	return lockstep.StateConnected
}
