package engine

import (
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// reportInbox has the latest report of each member until the observer has had it. One goroutine at a time gives them to
// the observer, so one that blocks holds up no other.
type reportInbox struct {
	observer Observer
	// deliver is deliverAll, bound once so that no frame allocates.
	deliver func()

	mu      sync.Mutex
	waiting []*heardReport
	spare   []*heardReport
	// delivering is set while a goroutine is in deliverAll.
	delivering bool
}

type heardReport struct {
	from   ids.Replica
	report confirm.Report
}

func newReportInbox(observer Observer) *reportInbox {
	in := &reportInbox{observer: observer}
	in.deliver = in.deliverAll
	return in
}

// put takes a report in place of any from that member which still waits. It returns the last entry that the report votes on.
func (in *reportInbox) put(from ids.Replica, encoded []byte) (lockstep.Position, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.spare) == 0 {
		in.spare = append(in.spare, new(heardReport))
	}
	last := len(in.spare) - 1
	heard := in.spare[last]
	if err := heard.report.Decode(encoded); err != nil {
		return 0, err
	}
	heard.from = from
	if i := slices.IndexFunc(in.waiting, func(other *heardReport) bool { return other.from == from }); i >= 0 {
		in.waiting[i], in.spare[last] = heard, in.waiting[i]
	} else {
		in.waiting, in.spare = append(in.waiting, heard), in.spare[:last]
	}
	return heard.report.Votes.Last, nil
}

// deliverAll returns at once if another goroutine is at it.
func (in *reportInbox) deliverAll() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.delivering {
		return
	}
	in.delivering = true
	for len(in.waiting) > 0 {
		heard := in.waiting[0]
		in.waiting = slices.Delete(in.waiting, 0, 1)
		in.mu.Unlock()
		in.observer.Reported(heard.from, heard.report)
		in.mu.Lock()
		in.spare = append(in.spare, heard)
	}
	in.delivering = false
}
