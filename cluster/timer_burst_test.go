package cluster_test

import (
	"encoding/binary"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// timerBurst describes timers that fall due together. Their deadlines are step apart, in another order than their ids.
type timerBurst struct {
	count       uint64
	delay, step time.Duration
	// pause is how long every thousandth hook takes.
	pause time.Duration
	// disconnects counts those that any member has seen, and overtakes the messages that came before a timer that was due.
	disconnects, overtakes atomic.Int64
}

// burstService schedules a burst at the message "arm", and answers each message with the number of pending timers.
type burstService struct {
	service.Base
	burst   *timerBurst
	cluster service.Cluster
	pending uint64
	// first is the earliest deadline, if this service has armed the burst.
	first time.Time
}

func (b *timerBurst) newService() service.ClusteredService { return &burstService{burst: b} }

func (s *burstService) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	s.cluster = c
	if snapshot == nil {
		return nil
	}
	return binary.Read(snapshot, binary.LittleEndian, &s.pending)
}

func (s *burstService) OnTakeSnapshot(w io.Writer) error {
	return binary.Write(w, binary.LittleEndian, s.pending)
}

func (s *burstService) OnSessionMessage(session *service.ClientSession, msg []byte) {
	if b := s.burst; string(msg) == "arm" {
		s.first = s.cluster.Time().Add(b.delay)
		for id := range b.count {
			if s.cluster.ScheduleTimer(service.Timer{ID: id, Deadline: s.first.Add(time.Duration(id*7919%b.count) * b.step)}) == nil {
				s.pending++
			}
		}
	}
	next := s.first.Add(time.Duration(s.burst.count-s.pending) * s.burst.step)
	if s.pending > 0 && !s.first.IsZero() && !next.After(s.cluster.Time()) {
		s.burst.overtakes.Add(1)
	}
	session.Offer(binary.LittleEndian.AppendUint64(nil, s.pending))
}

func (s *burstService) OnTimerEvent(service.Timer) {
	s.pending--
	if s.burst.pause > 0 && s.pending%1000 == 0 {
		time.Sleep(s.burst.pause)
	}
}

func (s *burstService) OnSessionDisconnect(*service.ClientSession) { s.burst.disconnects.Add(1) }

// longestCall arms the burst, and makes one call after another from just before it until all of it has fired.
func (b *timerBurst) longestCall(t testing.TB, s *client.Session) (longest time.Duration) {
	pending := func(msg string) uint64 {
		replies, err := s.Call(t.Context(), []byte(msg))
		require.NoError(t, err)
		return binary.LittleEndian.Uint64(replies[0])
	}
	due := time.Now().Add(b.delay)
	require.Equal(t, b.count, pending("arm"))
	time.Sleep(time.Until(due) - 20*time.Millisecond)
	for left := b.count; left > 0; time.Sleep(time.Millisecond) {
		began := time.Now()
		left = pending("ask")
		longest = max(longest, time.Since(began))
	}
	return longest
}

func TestNoMessagePassesADueTimerInABurst(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		burst := &timerBurst{count: 100_000, delay: time.Second, step: time.Nanosecond, pause: 5 * time.Millisecond}
		c := clustertest.Start(t, burst.newService, clustertest.Options{Simulate: true})
		// The hooks take 500 ms in all. One call may have a time between the deadlines, and so split them.
		assert.Greater(t, burst.longestCall(t, c.Dial()), 240*time.Millisecond)
		assert.Zero(t, burst.overtakes.Load())
	})
}

func TestALongBurstOfTimersCostsNeitherTheLeadNorASession(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		burst := &timerBurst{count: 100_000, delay: time.Second, pause: 120 * time.Millisecond}
		c := clustertest.Start(t, burst.newService, clustertest.Options{Simulate: true})
		idle, before := c.Dial(), c.Node(c.Leader()).Status()
		assert.Greater(t, burst.longestCall(t, c.Dial()), 11*time.Second, "no message passes a timer whose deadline has been reached")
		_, err := idle.Call(t.Context(), []byte("ask"))
		require.NoError(t, err)
		assert.Equal(t, before.Term, c.Node(c.Leader()).Status().Term)
		assert.Zero(t, burst.disconnects.Load())
	})
}

// One op is a million timers that fall due together, on three nodes with real sockets and fsync. Most of its time is
// the wait for their deadline, so read ms/longest-call.
func BenchmarkTimerBurst(b *testing.B) {
	for name, step := range map[string]time.Duration{"one deadline": 0, "within a millisecond": time.Nanosecond} {
		b.Run(name, func(b *testing.B) {
			burst := &timerBurst{count: 1_000_000, delay: 3 * time.Second, step: step}
			s := clustertest.Start(b, burst.newService, clustertest.Options{}).Dial()
			var longest time.Duration
			for b.Loop() {
				longest = max(longest, burst.longestCall(b, s))
			}
			b.ReportMetric(longest.Seconds()*1000, "ms/longest-call")
		})
	}
}
