package check

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/service"
)

func init() {
	add("self", selfMessages)
	add("disconnects", eachSession(disconnects))
}

// selfMessages: the service gets each once and in order, in a later entry, and before that entry's messages.
func selfMessages(e *evidence) error {
	type offered struct {
		message workload.Request
		entry   service.LogPosition
	}
	var queue []offered
	for _, call := range e.calls {
		switch due := len(queue) > 0 && queue[0].entry < call.Position.Entry; {
		case call.Hook == workload.OnMessage && due:
			return fmt.Errorf("%+v, offered in entry %d, is overdue at %v", queue[0].message, queue[0].entry, call.Position)
		case call.Hook != workload.OnSelf:
		case !due || call.Request != queue[0].message:
			return fmt.Errorf("the service got %+v at %v, which was not the next that was due", call.Request, call.Position)
		default:
			queue = queue[1:]
		}
		for _, message := range call.ToSelf {
			queue = append(queue, offered{message, call.Position.Entry})
		}
	}
	return nil
}

// disconnects and resumes take turns, and no message comes between a disconnect and its resume.
func disconnects(s *session) error {
	away := false
	for _, call := range s.calls {
		if call.Hook != workload.OnClose && away != (call.Hook == workload.OnResume) {
			return fmt.Errorf("the hook %q was called at %v, and whether the client was away is %v", call.Hook, call.Position, away)
		}
		away = call.Hook == workload.OnDisconnect
	}
	return nil
}
