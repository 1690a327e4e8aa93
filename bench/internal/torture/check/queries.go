package check

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/service"
)

func init() { add("queries", queries) }

// queries: an answer is of the state after the entry that it names, and so are its cursors. Unless it may
// be stale, it reflects every call that any replica had made before it was asked.
func queries(e *evidence) error {
	for _, answer := range history.Of[workload.Answered](e.History) {
		var digest uint64
		heads := map[string]uint64{}
		for _, call := range e.calls {
			if call.Position.Entry > answer.Position {
				break
			}
			digest = call.After
			for _, event := range call.Events {
				heads[event.Stream]++
			}
		}
		if answer.Seen.Digest != digest {
			return fmt.Errorf("the answer %+v is not of the state at its position", answer)
		}
		for _, stream := range workload.Streams {
			if answer.Cursors[stream].Number != heads[stream] {
				return fmt.Errorf("the answer %+v reflects %d events of %q", answer, heads[stream], stream)
			}
		}
		if applied := e.appliedBefore(answer.Asked); !answer.Stale && answer.Position < applied {
			return fmt.Errorf("the answer %+v is stale: entry %d had been applied before it was asked", answer, applied)
		}
	}
	return nil
}

func (e *evidence) appliedBefore(at int64) (entry service.LogPosition) {
	for i := range e.applied {
		if a := &e.applied[i]; a.At < at {
			entry = max(entry, a.Call.Position.Entry)
		}
	}
	return entry
}
