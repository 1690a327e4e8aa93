package check

import (
	"cmp"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/service"
)

func init() {
	add("time", clusterTime)
	add("timers", timers)
}

// allowedLead is how far cluster time may be ahead of the true time: a clock that is less wrong passes for right.
const allowedLead = time.Second

// clusterTime never goes back, and follows no wrong clock.
func clusterTime(e *evidence) error {
	for i := 1; i < len(e.calls); i++ {
		if back := e.calls[i-1].Time - e.calls[i].Time; back > 0 {
			return fmt.Errorf("cluster time went back by %v at %v", time.Duration(back), e.calls[i].Position)
		}
	}
	for _, a := range e.applied {
		if ahead := time.Unix(0, a.Call.Time).Sub(workload.Clock(a.At)); ahead > allowedLead {
			return fmt.Errorf("cluster time at %v is %v ahead of the true time", a.Call.Position, ahead)
		}
	}
	return nil
}

type pendingTimer struct {
	workload.Timer
	entry service.LogPosition
	order int
}

// timers: each fires once unless it is replaced or cancelled, never early, in order, and before any
// message whose time has reached it. Other hooks may pass it, since they also run during a suspension.
func timers(e *evidence) error {
	pending := map[uint64]pendingTimer{}
	for i, call := range e.calls {
		var due pendingTimer
		for _, t := range pending {
			isDue := t.Deadline <= call.Time && t.entry < call.Position.Entry
			if isDue && (due.entry == 0 || cmp.Or(cmp.Compare(t.Deadline, due.Deadline), cmp.Compare(t.order, due.order)) < 0) {
				due = t
			}
		}
		switch fired := call.Fired; {
		case call.Hook == workload.OnMessage && due.entry != 0:
			return fmt.Errorf("timer %d, set in entry %d, is overdue at %v", due.ID, due.entry, call.Position)
		case call.Hook != workload.OnTimer:
		case pending[fired.ID].Timer != fired:
			return fmt.Errorf("timer %d fired at %v, and was not pending with that deadline", fired.ID, call.Position)
		case fired.Deadline > call.Time:
			return fmt.Errorf("timer %d fired %v early at %v", fired.ID, time.Duration(fired.Deadline-call.Time), call.Position)
		case fired != due.Timer:
			return fmt.Errorf("timer %d fired out of turn at %v", fired.ID, call.Position)
		default:
			delete(pending, fired.ID)
		}
		for _, t := range call.Timers {
			pending[t.ID] = (pendingTimer{Timer: t, entry: call.Position.Entry, order: i})
			if t.Deadline == 0 {
				delete(pending, t.ID)
			}
		}
	}
	return nil
}
