package servicetest_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/servicetest"
)

// diary publishes each of its hooks, and obeys a few commands.
type diary struct {
	service.Base
	cluster service.Cluster
	entries int
	loaded  bool
}

func newDiary() service.ClusteredService { return &diary{} }

func (d *diary) write(format string, args ...any) {
	if d.cluster.Publish("diary", fmt.Appendf(nil, format, args...)) == nil {
		d.entries++
	}
}

func (d *diary) OnStart(c service.Cluster, snapshot *service.Snapshot) (err error) {
	d.cluster, d.loaded = c, snapshot != nil
	if d.loaded {
		_, err = fmt.Fscan(snapshot, &d.entries)
	}
	return err
}

func (d *diary) OnTakeSnapshot(w io.Writer) error {
	_, err := fmt.Fprint(w, d.entries)
	return err
}

func (d *diary) OnInit()                                      { d.write("init") }
func (d *diary) OnSessionDisconnect(s *service.ClientSession) { d.write("disconnect %d", s.ID()) }
func (d *diary) OnSessionResume(s *service.ClientSession)     { d.write("resume %d", s.ID()) }

func (d *diary) OnSessionOpen(s *service.ClientSession) {
	d.write("open %d %s/%s %t", s.ID(), s.Principal(), s.Name(), s.Admin())
}

func (d *diary) OnSessionClose(s *service.ClientSession, reason service.CloseReason) {
	d.write("close %d: %v", s.ID(), reason)
	s.Offer([]byte("farewell"))
}

func (d *diary) OnNewLeadershipTermEvent(l service.Leadership) {
	if l.Term > 1 {
		d.write("term %d of member %d after %v", l.Term, l.Leader, d.cluster.Time().Sub(l.PreviousTime))
	}
}

func (d *diary) OnTimerEvent(t service.Timer) {
	d.write("timer %v late", d.cluster.Time().Sub(t.Deadline))
}

func (d *diary) OnSelfMessage(msg []byte) {
	if d.write("slice %s", msg); len(msg) > 1 {
		_ = d.cluster.Offer(msg[1:])
	}
}

func (d *diary) OnQuery(q service.Query) (service.Answer, error) {
	if !q.Admin {
		return service.Answer{}, fmt.Errorf("%s may not ask", q.Principal)
	}
	return service.Answer{Payload: q.Request, Streams: []string{"diary"}}, nil
}

func (d *diary) OnSessionMessage(s *service.ClientSession, msg []byte) {
	switch verb, rest, _ := strings.Cut(string(msg), " "); verb {
	case "all":
		for other := range d.cluster.Sessions() {
			other.Offer([]byte(rest))
		}
	case "kick":
		for other := range d.cluster.Sessions() {
			other.Close(7, rest)
		}
	case "timer":
		after, _ := time.ParseDuration(rest)
		_ = d.cluster.ScheduleTimer(service.Timer{ID: uint64(after), Deadline: d.cluster.Time().Add(after)})
	case "slices":
		_ = d.cluster.Offer([]byte(rest))
	case "room":
		s.Offer(fmt.Append(nil, s.Room()))
	case "draw":
		s.Offer(fmt.Append(nil, d.cluster.Rand().Uint64()))
	default:
		d.write("%d says %q", s.ID(), msg)
	}
}

// story follows the diary.
type story struct {
	*servicetest.Cluster
	t    *testing.T
	read int
}

func newStory(t *testing.T, options servicetest.Options) *story {
	s := &story{Cluster: servicetest.Start(t, newDiary, options), t: t}
	s.expect("init")
	return s
}

func (s *story) expect(lines ...string) {
	s.t.Helper()
	var got []string
	for _, e := range s.Events("diary")[s.read:] {
		s.read++
		require.EqualValues(s.t, s.read, e.Cursor.Number)
		got = append(got, string(e.Payload))
	}
	require.Equal(s.t, lines, got)
}

func texts(replies [][]byte) string { return fmt.Sprintf("%s", replies) }

func TestASessionsLife(t *testing.T) {
	c := newStory(t, servicetest.Options{})
	alice, other := c.Open(servicetest.Client{Name: "desk", Principal: "alice", Admin: true}), c.Open(servicetest.Client{})
	alice.Send([]byte("a"), nil, []byte("b"))
	alice.Disconnect()
	c.expect("open 1 alice/desk true", "open 2 / false", `1 says "a"`, `1 says ""`, `1 says "b"`, "disconnect 1")

	require.Equal(t, "[news]", texts(other.Call([]byte("all news"))))
	require.Empty(t, alice.Receive())
	alice.Resume()
	require.Equal(t, "[news]", texts(alice.Receive()))
	alice.Disconnect()
	require.Same(t, alice, c.Open(servicetest.Client{Name: "desk", Principal: "alice"}))
	alice.Disconnect()
	alice.Send([]byte("c"))
	c.expect("resume 1", "disconnect 1", "resume 1", "disconnect 1", "resume 1", `1 says "c"`)

	alice.Close()
	require.Equal(t, "[farewell]", texts(alice.Call([]byte("too late"))))
	other.Expire()
	c.expect("close 1: closed by the client", "close 2: expired")
	reason, closed := other.Closed()
	require.True(t, closed)
	require.Equal(t, service.Expired, reason.Cause)
	require.Empty(t, other.Receive())
}

func TestAClosedSessionGivesUpItsNameAndItsPlace(t *testing.T) {
	c := newStory(t, servicetest.Options{Limits: servicetest.Limits{MaxSessions: 1}})
	first := c.Open(servicetest.Client{Name: "desk"})
	first.Send([]byte("kick out"))
	reason, _ := first.Closed()
	require.Equal(t, service.CloseReason{Cause: service.ClosedByService, Code: 7, Text: "out"}, reason)
	require.EqualValues(t, 2, c.Open(servicetest.Client{Name: "desk"}).ID())
}

func TestAcksGiveRoomBack(t *testing.T) {
	s := newStory(t, servicetest.Options{Limits: servicetest.Limits{OutboxSoftBytes: 1000}}).Open(servicetest.Client{})
	s.Send([]byte("room"), []byte("room"))
	require.Equal(t, "[1000 984 1000]", texts(s.Call([]byte("room"))))
}

func TestTimersFireOnTimeExceptInAnOutage(t *testing.T) {
	start := time.Date(2001, 2, 3, 4, 5, 6, 7, time.UTC)
	c := newStory(t, servicetest.Options{Time: start})
	c.Open(servicetest.Client{}).Send([]byte("timer 1s"), []byte("timer 2s"), []byte("timer 5s"))
	c.Advance(time.Second - 1)
	c.expect("open 1 / false")
	c.Advance(2*time.Second + 1)
	c.expect("timer 0s late", "timer 0s late")
	c.Failover(time.Minute)
	c.expect("timer 58s late", "term 2 of member 2 after 1m0s")
	require.Equal(t, start.Add(63*time.Second), c.Time())
}

func TestSendLeavesTheSlicesOfAJobAndCallFinishesThem(t *testing.T) {
	c := newStory(t, servicetest.Options{})
	s := c.Open(servicetest.Client{})
	s.Send([]byte("slices abcd"))
	s.Send([]byte("x"))
	c.expect("open 1 / false", "slice abcd", `1 says "x"`)
	s.Call([]byte("y"))
	c.expect("slice bcd", `1 says "y"`, "slice cd", "slice d")
}

func TestARestartRepeatsNothing(t *testing.T) {
	for _, noTwin := range []bool{false, true} {
		c := newStory(t, servicetest.Options{NoTwin: noTwin})
		s := c.Open(servicetest.Client{})
		s.Send([]byte("all one"))
		first := c.Service()
		c.Restart(time.Second)
		require.NotSame(t, first, c.Service())
		require.False(t, c.Service().(*diary).loaded)

		require.Equal(t, "3", string(c.Snapshot()))
		s.Send([]byte("all two"), []byte("a"))
		c.Restart(0)
		require.True(t, c.Service().(*diary).loaded)
		require.Equal(t, "[one two three]", texts(s.Call([]byte("all three"))))
		c.expect("open 1 / false", "term 2 of member 2 after 1s", `1 says "a"`, "term 3 of member 3 after 0s")
	}
}

func TestQueries(t *testing.T) {
	c := newStory(t, servicetest.Options{})
	answer, err := c.Query(service.Query{Admin: true, Request: []byte("echo")})
	require.NoError(t, err)
	require.Equal(t, servicetest.Answer{Payload: []byte("echo"), Cursors: map[string]uint64{"diary": 1}}, answer)
	_, err = c.Query(service.Query{Principal: "bob"})
	require.ErrorContains(t, err, "bob may not ask")
}

func TestTheSeedDecidesTheDraws(t *testing.T) {
	draw := func(seed uint64) string {
		return texts(newStory(t, servicetest.Options{Seed: seed}).Open(servicetest.Client{}).Call([]byte("draw")))
	}
	first := draw(1)
	require.Equal(t, first, draw(1))
	require.NotEqual(t, first, draw(2))
}

// FuzzSteps holds that no order of steps makes the harness blame a sound service.
func FuzzSteps(f *testing.F) {
	f.Add([]byte("\x00\x10\x01\x12\x03\x21\x04\x05\x06\x07\x08\x09\x0a\x00\x31\x41\x02\x0b\x00\x01"))
	f.Add([]byte("\x00\x00\x02\x11\x00\x00\x03\x00\x09\x14\x15\x11\x08\x09"))
	messages := []string{"all news", "kick out", "timer 1s", "slices abc", "draw", "room", ""}
	f.Fuzz(func(t *testing.T, steps []byte) {
		c := servicetest.Start(t, newDiary, servicetest.Options{Limits: servicetest.Limits{OutboxHardBytes: 100, OutboxTotalBytes: 150}})
		sessions := []*servicetest.Session{c.Open(servicetest.Client{})}
		for _, step := range steps[:min(len(steps), 100)] {
			n := int(step >> 4)
			s, msg := sessions[n%len(sessions)], []byte(messages[n%len(messages)])
			[]func(){
				func() { sessions = append(sessions, c.Open(servicetest.Client{Name: "ab"[:n%3]})) },
				func() { s.Send(msg) }, s.Disconnect, s.Resume, s.Close, s.Expire,
				func() { c.Advance(time.Duration(n) * time.Second) },
				func() { c.Failover(time.Second) },
				func() { c.Snapshot() },
				func() { c.Restart(0) },
				func() { _, _ = c.Query(service.Query{Admin: n%2 == 0, Request: msg}) },
				func() { s.Call(msg) },
			}[step&15%12]()
		}
		require.Len(t, c.Events("diary"), c.Service().(*diary).entries)
	})
}

func BenchmarkStep(b *testing.B) {
	s := servicetest.Start(b, newDiary, servicetest.Options{}).Open(servicetest.Client{})
	for b.Loop() {
		s.Call([]byte("room"))
	}
}
