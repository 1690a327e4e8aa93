package servicetest_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/canonical"
	"github.com/lockstep-rsm/lockstep/service/servicetest"
)

// faulty does what a test case says. Its snapshot has saved, and lacks unsaved.
type faulty struct {
	service.Base
	service.Cluster
	saved   []byte
	unsaved int
	hooks
}

type hooks struct {
	message                          func(f *faulty, s *service.ClientSession, msg []byte)
	self, query                      func(f *faulty, msg []byte)
	loaded, saving, written, stopped func(f *faulty)
	saveErr, loadErr                 error
}

func (f *faulty) run(hook func(*faulty)) {
	if hook != nil {
		hook(f)
	}
}

func (f *faulty) OnStart(c service.Cluster, snapshot *service.Snapshot) (err error) {
	f.Cluster = c
	if snapshot == nil {
		return nil
	}
	f.saved, err = io.ReadAll(snapshot)
	f.run(f.loaded)
	return errors.Join(err, f.loadErr)
}

func (f *faulty) OnTakeSnapshot(w io.Writer) error {
	f.run(f.saving)
	_, err := w.Write(f.saved)
	f.run(f.written)
	return errors.Join(err, f.saveErr)
}

func (f *faulty) OnSessionMessage(s *service.ClientSession, msg []byte) {
	f.unsaved++
	if f.message != nil {
		f.message(f, s, msg)
	}
}

func (f *faulty) OnSelfMessage(msg []byte) {
	if f.self != nil {
		f.self(f, msg)
	}
}

func (f *faulty) OnQuery(q service.Query) (service.Answer, error) {
	if f.query == nil {
		return service.Answer{Payload: fmt.Append(nil, f.unsaved)}, nil
	}
	f.query(f, q.Request)
	return service.Answer{}, nil
}

func (f *faulty) OnTerminate() { f.run(f.stopped) }

func (h hooks) factory() service.ClusteredService { return &faulty{hooks: h} }

func onMessage(do func(f *faulty, s *service.ClientSession, msg []byte)) hooks {
	return hooks{message: do}
}

func TestEachCheckCanFail(t *testing.T) {
	type session = *service.ClientSession
	count := func(f *faulty) []byte { return fmt.Append(nil, f.unsaved) }
	save := func(f *faulty, _ session, msg []byte) { f.saved = append(f.saved, msg...) }
	toSelf := func(f *faulty, _ session, msg []byte) { _ = f.Offer(msg) }
	shared := 0
	const twinDiffers = `step 4, session 1 sends "a": an instance loaded from a snapshot did something else`

	for name, c := range map[string]struct {
		hooks
		noTwin bool
		want   []string
	}{
		"a reply": {hooks: onMessage(func(f *faulty, s session, _ []byte) { s.Offer(count(f)) }),
			want: []string{twinDiffers, `the original: replied to session 1: "2"`, `the twin:     replied to session 1: "1"`}},
		"an event": {hooks: onMessage(func(f *faulty, _ session, _ []byte) { _ = f.Publish("s", count(f)) }),
			want: []string{twinDiffers, `published to "s": "2"`}},
		"a timer": {hooks: onMessage(func(f *faulty, _ session, _ []byte) {
			_ = f.ScheduleTimer(service.Timer{Deadline: f.Time().Add(time.Duration(f.unsaved) * time.Hour)})
		}), want: []string{twinDiffers, "for 2030-01-02T14:00:00Z", "for 2030-01-02T13:00:00Z"}},
		"a cancelled timer": {hooks: onMessage(func(f *faulty, _ session, _ []byte) {
			_ = f.ScheduleTimer(service.Timer{ID: 2, Deadline: f.Time().Add(time.Hour)})
			f.CancelTimer(0, uint64(f.unsaved))
		}), want: []string{twinDiffers, "at output 2", "cancelled timer 2", "did no more"}},
		"a close": {hooks: onMessage(func(f *faulty, s session, msg []byte) {
			if msg[0] == 'a' {
				s.Close(uint32(f.unsaved), "")
			}
		}), want: []string{twinDiffers, "with code 2", "with code 1"}},
		"a message to itself": {hooks: onMessage(func(f *faulty, _ session, _ []byte) { _ = f.Offer(count(f)) }),
			want: []string{twinDiffers, `offered itself: "2"`}},
		"a long reply": {hooks: onMessage(func(f *faulty, s session, _ []byte) {
			s.Offer(fmt.Appendf(nil, "%5000d%5000s", f.unsaved, ""))
		}), want: []string{"byte 4999", `..."` + strings.Repeat(" ", 40) + "2 ", "(10000 bytes)"}},
		"an answer": {want: []string{`step 5, the query "q": an instance loaded from a snapshot gave another answer`, `answered: "2"`}},
		"an image": {hooks: onMessage(func(f *faulty, _ session, _ []byte) { f.saved = count(f) }),
			want: []string{"step 4", "the snapshots differ, at byte 0 of what OnTakeSnapshot wrote", `the twin:     "1"`}},
		"a canonical image": {hooks: onMessage(func(f *faulty, _ session, _ []byte) {
			var written bytes.Buffer
			_ = canonical.Write(&written, &struct{ Fills []int }{[]int{1000 * f.unsaved}})
			f.saved = written.Bytes()
		}), want: []string{"step 4", `the original: {"Fills": [2000]}`, `the twin:     {"Fills": [1000]}`}},
		"a draw": {hooks: onMessage(func(f *faulty, _ session, _ []byte) { f.Rand().Perm(2 * f.unsaved) }),
			want: []string{"step 4", "in what Lockstep saves", "Cluster.Rand"}},
		"shared state": {hooks: onMessage(func(_ *faulty, s session, _ []byte) { shared++; s.Offer(fmt.Append(nil, shared)) }),
			want: []string{"step 3", "two instances with the same input did different things"}},
		"a kept message": {hooks: onMessage(func(f *faulty, _ session, msg []byte) { f.saved = msg }),
			want: []string{"step 3", "kept one without copying"}},
		"a kept message to itself": {hooks: hooks{message: toSelf, self: func(f *faulty, msg []byte) { f.saved = msg }},
			want: []string{"step 3", "kept one without copying"}},
		"a changed message": {hooks: onMessage(func(_ *faulty, _ session, msg []byte) { msg[0]++ }), noTwin: true,
			want: []string{"step 3", "OnSessionMessage has changed the message"}},
		"a query that changes state": {hooks: hooks{query: func(f *faulty, msg []byte) { save(f, nil, msg) }},
			want: []string{"step 5", "OnQuery has changed the state", `after:  "q"`}},
		"a query that changes what is not saved": {hooks: hooks{
			query:   func(f *faulty, _ []byte) { f.unsaved = -10 },
			message: func(f *faulty, s session, _ []byte) { s.Offer(fmt.Append(nil, f.unsaved < 0)) },
		}, want: []string{"step 6", "the bystander"}},
		"a query that panics": {hooks: hooks{query: func(*faulty, []byte) { panic("ouch") }}, want: []string{"step 5", "OnQuery panicked: ouch"}},
		"a snapshot that drains": {hooks: hooks{message: save, written: func(f *faulty) { f.saved = nil }},
			want: []string{"step 3", "two snapshots in a row differ"}},
		"a snapshot that sorts in place": {hooks: hooks{
			message: func(f *faulty, s session, msg []byte) { s.Offer(f.saved); save(f, s, msg) },
			saving:  func(f *faulty) { slices.Sort(f.saved) },
			query:   func(*faulty, []byte) {},
		}, want: []string{"step 6", `the original:  replied to session 1: "ab"`, `the bystander: replied to session 1: "ba"`}},
		"a load that loses": {hooks: hooks{message: save, loaded: func(f *faulty) { f.saved = nil }},
			want: []string{"step 3", "does not survive being loaded and saved"}},
		"a failed save": {hooks: hooks{saveErr: io.ErrShortWrite}, want: []string{"step 1, the start", "OnTakeSnapshot: short write"}},
		"a failed load": {hooks: hooks{loadErr: io.ErrNoProgress}, want: []string{"step 1", "in the twin", "OnStart"}},
		"a panic":       {hooks: onMessage(func(*faulty, session, []byte) { panic("ouch") }), want: []string{"step 3", "ouch", "checks_test.go"}},
		"an offer from OnTerminate": {hooks: hooks{stopped: func(f *faulty) { _ = f.Offer(nil) }},
			want: []string{"step 1", "Offer was called from"}},
		"a replay's output": {hooks: onMessage(func(_ *faulty, s session, _ []byte) { shared++; s.Offer(fmt.Append(nil, shared)) }), noTwin: true,
			want: []string{"step 7, a restart: the replay of entry 3 did something else"}},
		"no rest": {hooks: hooks{message: toSelf, self: func(f *faulty, msg []byte) { _ = f.Offer(msg) }}, noTwin: true,
			want: []string{"step 3", "still has a message to itself"}},
	} {
		t.Run(name, func(t *testing.T) {
			failure := failureOf(func(t servicetest.TB) {
				cluster := servicetest.Start(t, c.factory, servicetest.Options{NoTwin: c.noTwin})
				s := cluster.Open(servicetest.Client{})
				s.Call([]byte("b"))
				s.Call([]byte("a"))
				_, _ = cluster.Query(service.Query{Request: []byte("q")})
				s.Call([]byte("c"))
				cluster.Restart(0)
			})
			for _, want := range c.want {
				require.Contains(t, failure, want)
			}
		})
	}
}

func TestAnOrderThatNobodyCanSeeIsNoDifference(t *testing.T) {
	h := onMessage(func(f *faulty, s *service.ClientSession, _ []byte) {
		for id := range uint64(20) {
			_ = f.ScheduleTimer(service.Timer{ID: id, Deadline: f.Time().Add(time.Hour)})
		}
		for _, id := range rand.Perm(20) {
			f.CancelTimer(0, uint64(id))
			_ = f.Publish(fmt.Sprint(id), nil)
		}
		s.Offer(nil)
	})
	require.Len(t, servicetest.Start(t, h.factory, servicetest.Options{}).Open(servicetest.Client{}).Call(nil), 1)
}

func TestAReplayMustLeadToTheSameState(t *testing.T) {
	outside := "before"
	h := onMessage(func(f *faulty, _ *service.ClientSession, _ []byte) { f.saved = []byte(outside) })
	require.Contains(t, failureOf(func(t servicetest.TB) {
		c := servicetest.Start(t, h.factory, servicetest.Options{})
		c.Open(servicetest.Client{}).Send(nil)
		outside = "after"
		c.Restart(0)
	}), "the replay has led to another state")
}

func TestWhatNoClusterCouldDoFailsTheTest(t *testing.T) {
	for want, do := range map[string]func(*servicetest.Cluster){
		"cannot go back":        func(c *servicetest.Cluster) { c.Advance(-1) },
		"past the year 2262":    func(c *servicetest.Cluster) { c.Failover(1<<63 - 1) },
		"the limit is 50":       func(c *servicetest.Cluster) { c.Open(servicetest.Client{}).Send(make([]byte, 51)) },
		"at most 256 bytes":     func(c *servicetest.Cluster) { c.Open(servicetest.Client{Name: strings.Repeat("n", 257)}) },
		"as many sessions":      func(c *servicetest.Cluster) { c.Open(servicetest.Client{}); c.Open(servicetest.Client{}) },
		"no client can send 52": func(c *servicetest.Cluster) { _, _ = c.Query(service.Query{Request: make([]byte, 52)}) },
	} {
		require.Contains(t, failureOf(func(t servicetest.TB) {
			do(servicetest.Start(t, newDiary, servicetest.Options{Limits: servicetest.Limits{MaxMessageBytes: 50, MaxSessions: 1}}))
		}), want)
	}
	require.Contains(t, failureOf(func(t servicetest.TB) {
		servicetest.Start(t, newDiary, servicetest.Options{Time: time.Unix(-1, 0)})
	}), "between 1970 and 2262")
	require.Contains(t, failureOf(func(t servicetest.TB) {
		servicetest.Start(t, func() service.ClusteredService { return nil }, servicetest.Options{})
	}), "factory returned nil")
}
