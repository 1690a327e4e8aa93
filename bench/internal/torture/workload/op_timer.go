package workload

import (
	"math/rand/v2"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
)

const (
	schedule = "schedule"
	// Clients make up timers with Keys below this. It is that of the timer which a client sleeps on.
	alarmKey         = 3
	timersPerSession = alarmKey + 1
	// Delays are multiples of delayStep, so that deadlines often tie.
	delayStep = 50 * time.Millisecond
	maxDelay  = 6 * delayStep
)

func init() {
	fill := func(random *rand.Rand, r *Request) {
		r.Key, r.Value = random.IntN(alarmKey), random.Int64N(int64(maxDelay/delayStep)+1)*int64(delayStep)
	}
	addOperation(operation{name: schedule, weight: 90, fill: fill, apply: func(s *step, r Request) {
		t := service.Timer{ID: s.timerID(r), Deadline: s.cluster.Time().Add(time.Duration(r.Value))}
		if err := s.cluster.ScheduleTimer(t); err != nil {
			panic(err)
		}
		s.call.Timers = append(s.call.Timers, Timer{ID: t.ID, Deadline: t.Deadline.UnixNano()})
	}})
	addOperation(operation{name: "cancel", weight: 40, fill: fill, apply: func(s *step, r Request) {
		if s.cluster.CancelTimer(0, s.timerID(r)) {
			s.answer(Reply{})
		}
		s.call.Timers = append(s.call.Timers, Timer{ID: s.timerID(r)})
	}})
}

func (s *step) timerID(r Request) uint64 {
	return uint64(s.session.ID())*timersPerSession + uint64(r.Key)
}

// OnTimerEvent tells the timer's session, if that is still open.
func (r *replica) OnTimerEvent(t service.Timer) {
	r.run(Call{Hook: OnTimer, Fired: Timer{ID: t.ID, Deadline: t.Deadline.UnixNano()}}, nil, func(s *step) {
		if owner := s.cluster.Session(service.SessionID(t.ID / timersPerSession)); owner != nil {
			s.offer(owner, Reply{Op: OnTimer, Value: int64(t.ID % timersPerSession)})
		}
	})
}
