package check

import (
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
)

func init() { add("streams", streams) }

// streams: each subscriber, through all of its lives, got what the service published: from the first event,
// without a gap or a repeat, and with the right time, cause and mark.
func streams(e *evidence) error {
	published := map[string][]workload.Delivered{}
	for _, call := range e.calls {
		for i, event := range call.Events {
			want := workload.Delivered{Stream: event.Stream, Time: call.Time, Cause: call.Position, Payload: event.Payload}
			want.Cursor.Number = uint64(len(published[event.Stream]) + 1)
			want.Last = !slices.ContainsFunc(call.Events[i+1:], func(later workload.Published) bool { return later.Stream == event.Stream })
			published[event.Stream] = append(published[event.Stream], want)
		}
	}
	had := map[[2]string]int{}
	for _, got := range history.Of[workload.Delivered](e.History) {
		key := [2]string{got.Client, got.Stream}
		if had[key] >= len(published[got.Stream]) {
			return fmt.Errorf("%s got %+v, and only %d events were published", got.Client, got, had[key])
		}
		want := published[got.Stream][had[key]]
		want.Client, want.Cursor.Incarnation = got.Client, got.Cursor.Incarnation
		if got != want {
			return fmt.Errorf("%s got %+v where %+v was next", got.Client, got, want)
		}
		had[key]++
	}
	return nil
}
