package cluster_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
)

// recorder is the service under test. A message is a line of text:
//
//	load N ...       is counted, and answered with N and the session's count of such messages
//	timer ID DELAY   schedules a timer, which is announced to every session when it fires
//	every ID DELAY   schedules one that schedules itself again
//	burst N SIZE     is answered with N replies of SIZE bytes
//	dismiss          closes the session
//	publish S N SIZE publishes N events of SIZE bytes to stream S. Each starts with the count of all so far
//	countdown N      is passed to the service itself N times
//
// All but load and burst are then echoed, as is any other text.
type recorder struct {
	service.Base
	probe   *probe
	cluster service.Cluster
	state   record
}

// record is a recorder's replicated state.
type record struct {
	// Journal lists every event but load messages and new terms.
	Journal []string
	Loads   map[service.SessionID]int
	// Trace sums up every hook's arguments, position and time, and a random draw.
	Trace uint32
	// Hidden is the quirk as of the message "remember". It shows in no output until "recall".
	Hidden int64 `json:",omitzero"`
	// Published counts each stream's events.
	Published map[string]int
}

// probe looks into one member's services, across restarts, and makes them misbehave.
type probe struct {
	// onMessage runs before each message is handled.
	onMessage  atomic.Pointer[func(text string)]
	onSnapshot atomic.Pointer[func() error]
	// rebuilt stands for a new build, which publishes every event twice.
	rebuilt atomic.Bool
	// mistake, if it is set, is what the service does in place of echoing "slip".
	mistake atomic.Pointer[func(service.Cluster, *service.ClientSession)]
	// quirk is added to the echo of "quirk", and imageQuirk to the image unless it is 0.
	quirk, imageQuirk atomic.Int64
	// quirkAt is the entry of the last such message.
	quirkAt               atomic.Uint64
	skew                  atomic.Int64
	refuseImages          atomic.Bool
	instances, terminated atomic.Int64

	mu      sync.Mutex
	current *recorder
	// fromImage is whether the current instance loaded an image, and handled is its events since.
	fromImage bool
	handled   []string
	// ever is the events that any instance has handled.
	ever []string
}

func (p *probe) beforeSnapshot(f func() error) { p.onSnapshot.Store(&f) }

func (p *probe) journal() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.current.state.Journal)
}

func (p *probe) loads(session service.SessionID) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current.state.Loads[session]
}

func (p *probe) everHandled() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.ever)
}

func (p *probe) sinceStart() (fromImage bool, handled []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.fromImage, slices.Clone(p.handled)
}

func (r *recorder) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	r.cluster, r.state.Loads, r.state.Published = c, map[service.SessionID]int{}, map[string]int{}
	if snapshot != nil {
		if r.probe.refuseImages.Load() {
			return errors.New("this image is beyond me")
		}
		if err := json.NewDecoder(snapshot).Decode(&r.state); err != nil {
			return err
		}
	}
	r.probe.mu.Lock()
	defer r.probe.mu.Unlock()
	r.probe.current, r.probe.fromImage, r.probe.handled = r, snapshot != nil, nil
	r.probe.instances.Add(1)
	return nil
}

func (r *recorder) OnTakeSnapshot(w io.Writer) error {
	if f := r.probe.onSnapshot.Load(); f != nil {
		if err := (*f)(); err != nil {
			return err
		}
	}
	err := json.NewEncoder(w).Encode(r.state)
	if quirk := r.probe.imageQuirk.Load(); quirk != 0 && err == nil {
		_, err = fmt.Fprint(w, quirk)
	}
	return err
}

func (r *recorder) OnTerminate() { r.probe.terminated.Add(1) }

func (r *recorder) trace(event string) {
	line := fmt.Appendf(nil, "%v %d %d %s", r.cluster.Position(), r.cluster.Time().UnixNano(), r.cluster.Rand().Uint64(), event)
	r.state.Trace = crc32.Update(r.state.Trace, crc32.IEEETable, line)
}

func (r *recorder) note(format string, args ...any) {
	event := fmt.Sprintf(format, args...)
	r.trace(event)
	r.probe.mu.Lock()
	defer r.probe.mu.Unlock()
	r.state.Journal = append(r.state.Journal, event)
	r.probe.handled, r.probe.ever = append(r.probe.handled, event), append(r.probe.ever, event)
}

func (r *recorder) OnInit() { r.note("init") }

func (r *recorder) OnNewLeadershipTermEvent(t service.Leadership) {
	r.trace(fmt.Sprint(t.Term, t.Leader, t.PreviousTime.UnixNano()))
}

func (r *recorder) OnSessionOpen(s *service.ClientSession) { r.note("open %d", s.ID()) }

func (r *recorder) OnSessionClose(s *service.ClientSession, reason service.CloseReason) {
	r.note("close %d: %v", s.ID(), reason.Cause)
}

func (r *recorder) OnSessionMessage(s *service.ClientSession, msg []byte) {
	text := string(msg)
	if f := r.probe.onMessage.Load(); f != nil {
		(*f)(text)
	}
	words := strings.Fields(text)
	if words[0] == "load" {
		r.trace(text)
		r.probe.mu.Lock()
		r.state.Loads[s.ID()]++
		r.probe.mu.Unlock()
		s.Offer(fmt.Appendf(nil, "%s %d", words[1], r.state.Loads[s.ID()]))
		return
	}
	r.note("%s", text)
	switch words[0] {
	case "timer", "every":
		var id uint64
		_, _ = fmt.Sscan(words[1], &id)
		delay, _ := time.ParseDuration(words[2])
		timer := service.Timer{ID: id, Deadline: r.cluster.Time().Add(delay)}
		if words[0] == "every" {
			timer.Kind = uint32(delay / time.Second)
		}
		_ = r.cluster.ScheduleTimer(timer)
	case "burst":
		var count, size int
		_, _ = fmt.Sscanf(text, "burst %d %d", &count, &size)
		for reply := make([]byte, size); count > 0; count-- {
			s.Offer(reply)
		}
		return
	case "publish":
		var count, size int
		_, _ = fmt.Sscan(words[2]+" "+words[3], &count, &size)
		if r.probe.rebuilt.Load() {
			count *= 2
		}
		for range count {
			r.state.Published[words[1]]++
			if err := r.cluster.Publish(words[1], fmt.Appendf(nil, "%-*d", size, r.state.Published[words[1]])); err != nil {
				panic(err)
			}
		}
	case "quirk":
		r.probe.quirkAt.Store(uint64(r.cluster.Position().Entry))
		msg = fmt.Append(nil, text, r.probe.quirk.Load())
	case "remember":
		r.state.Hidden = r.probe.quirk.Load()
	case "recall":
		msg = fmt.Append(nil, text, r.state.Hidden)
	case "slip":
		if f := r.probe.mistake.Load(); f != nil {
			(*f)(r.cluster, s)
			return
		}
	case "countdown":
		r.OnSelfMessage([]byte(words[1]))
	case "dismiss":
		s.Close(7, "dismissed")
	}
	s.Offer(msg)
}

// A busy machine can make any client late, so only the disconnects of named sessions are in the journal.
func (r *recorder) OnSessionDisconnect(s *service.ClientSession) { r.notePresence("disconnect", s) }
func (r *recorder) OnSessionResume(s *service.ClientSession)     { r.notePresence("resume", s) }

func (r *recorder) notePresence(event string, s *service.ClientSession) {
	r.trace(event)
	if s.Name() != "" {
		r.note("%s %s", event, s.Name())
	}
}

func (r *recorder) OnSelfMessage(msg []byte) {
	left, _ := strconv.Atoi(string(msg))
	r.note("count %d", left)
	if left > 0 {
		_ = r.cluster.Offer(fmt.Append(nil, left-1))
	}
}

// OnQuery takes the name of a stream, and answers with the count of its events.
func (r *recorder) OnQuery(q service.Query) (service.Answer, error) {
	switch name := string(q.Request); name {
	case "refuse":
		return service.Answer{}, errors.New("not today")
	case "write":
		return service.Answer{}, r.cluster.Publish("s", nil)
	case "who":
		return service.Answer{Payload: fmt.Append(nil, q.Principal, " ", q.Admin)}, nil
	default:
		return service.Answer{Payload: fmt.Append(nil, r.state.Published[name]), Streams: []string{name}}, nil
	}
}

// OnTimerEvent takes a timer's Kind for its period in seconds.
func (r *recorder) OnTimerEvent(t service.Timer) {
	if r.cluster.Time().Before(t.Deadline) {
		panic("a timer fired early")
	}
	r.note("fired %d", t.ID)
	for s := range r.cluster.Sessions() {
		s.Offer(fmt.Appendf(nil, "fired %d", t.ID))
	}
	if t.Kind != 0 {
		t.Deadline = t.Deadline.Add(time.Duration(t.Kind) * time.Second)
		_ = r.cluster.ScheduleTimer(t)
	}
}
