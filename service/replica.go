package service

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// hooksPerPulse spaces out the signs of life within an entry, so that they cost a message nothing.
const hooksPerPulse = 16

// replica is one instance of the service with all the replicated state around it. It changes only
// while a committed entry is applied, and is replaced whole when an image is loaded.
type replica struct {
	service ClusteredService

	// These are in the image. history began in the first term of the directories whose incarnation is formatted.
	history      ids.History
	formatted    ids.Incarnation
	position     Position
	appVersion   uint32
	fence        batch.Fence
	time         int64
	suspended    bool
	dispute      batch.Check
	digest       digest
	config       *liveconfig.State
	limits       batch.Limits // those of config
	random       rand.PCG
	lastSession  SessionID
	sessions     sessionTable
	timers       timerQueue
	selfMessages run.Queue
	streams      streamTable
	// outboxBytes is the sum over the sessions.
	outboxBytes int64

	// These are empty between entries.
	applying   bool
	current    *ClientSession // whose hook is running, for the report of a panic
	running    hookCall
	closing    []*ClientSession
	touched    []*ClientSession
	due        []timerRecord
	cancelled  digest // the sum over the timers that were
	dismissed  digest // the sum over the connects that were refused, and the sessions that were removed
	delivering []byte

	// messages counts those of the latest entry, for the meter.
	messages uint64

	quarantine []batch.Quarantine
	// marks is reused by publish.
	marks []control.HeldOutbox
	rand  *rand.Rand
	pulse *atomic.Uint64
}

func newReplica(service ClusteredService, pulse *atomic.Uint64) *replica {
	r := &replica{
		service:  service,
		sessions: newSessionTable(),
		timers:   timerQueue{byKey: map[timerKey]*timer{}},
		streams:  streamTable{byName: map[string]*publisher{}},
		pulse:    pulse,
		config:   new(liveconfig.State),
	}
	r.rand = rand.New(guardedSource{r})
	return r
}

func (r *replica) mustBeApplying(what string) {
	if !r.applying {
		panic(fmt.Sprintf("%s was called from OnStart, OnTakeSnapshot, OnQuery, OnTerminate or outside any hook; "+
			"only hooks that every replica runs may change replicated state, and OnConfigCheck may not", what))
	}
}

// enter comes before each replicated hook, and leave after it.
func (r *replica) enter(s *ClientSession) {
	r.current = s
	if r.position.Index++; r.position.Index%hooksPerPulse == 0 {
		r.pulse.Add(1)
	}
}

func (r *replica) leave() {
	r.current = nil
	if len(r.closing) > 0 {
		r.finishCloses()
	}
}

func (r *replica) requestClose(s *ClientSession, reason CloseReason) {
	if s.reason.Cause == 0 {
		s.reason = reason
		r.closing = append(r.closing, s)
	}
}

// finishCloses also finishes those that OnSessionClose itself asks for.
func (r *replica) finishCloses() {
	for i := 0; i < len(r.closing); i++ {
		s := r.closing[i]
		s.phase = farewell
		r.digest = r.digest.with(actClose, uint64(s.ID()), uint64(s.reason.Cause), uint64(s.reason.Code), sumOfText(s.reason.Text))
		if !s.unannounced {
			r.call(hookCall{hook: batch.HookClose}, s, func() { r.service.OnSessionClose(s, s.reason) })
		}
		s.phase, r.current = closed, nil
		r.touch(s)
	}
	clear(r.closing)
	r.closing = r.closing[:0]
}

func (r *replica) touch(s *ClientSession) {
	if !s.touched {
		s.touched = true
		r.touched = append(r.touched, s)
	}
}

// publish hands over the outboxes that have changed, to be shown to their clients when the entry is released.
func (r *replica) publish(output *control.Output) {
	if len(r.touched) == 0 {
		return
	}
	seen := wire.Seen{Term: r.fence.Term, Position: r.position.Entry, Digest: uint64(r.digest)}
	for _, s := range r.touched {
		r.marks = append(r.marks, control.HeldOutbox{Outbox: s.outbox, Mark: s.publish(seen)})
	}
	output.HoldOutboxes(r.marks)
	clear(r.marks)
	r.marks = r.marks[:0]
	clear(r.touched)
	r.touched = r.touched[:0]
}
