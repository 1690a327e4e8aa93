package check

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
)

func init() {
	add("messages", eachSession(messages))
	add("acknowledged", eachSession(acknowledged))
	add("sessions", eachSession(lifetime))
}

// messages: the service got a prefix of what the client sent, so each once, in order and unchanged.
func messages(s *session) error {
	for i, got := range s.messages {
		if i >= len(s.sent) {
			return fmt.Errorf("the service got %+v as message %d, and only %d were sent", got, i+1, len(s.sent))
		}
		if want := s.sent[i].Request; got != want {
			return fmt.Errorf("the service got %+v where %+v was next", got, want)
		}
	}
	return nil
}

// acknowledged: what a client was told had happened is still in the history at the end.
func acknowledged(s *session) error {
	if s.opened > 0 && len(s.calls) == 0 {
		return errors.New("a client was given the session, and its opening is lost")
	}
	var told uint64
	for _, c := range s.confirmed {
		told = max(told, c.Number)
	}
	for _, r := range s.received {
		told = max(told, r.Reply.Cause)
	}
	if s.ended != nil {
		told = max(told, s.ended.Applied)
	}
	if told > uint64(len(s.messages)) {
		return fmt.Errorf("the client was told that message %d was applied, and only %d are", told, len(s.messages))
	}
	return nil
}

// lifetime: a session has one client, opens first and closes last, and its client is told the truth of the end.
func lifetime(s *session) error {
	if s.opened > 1 {
		return fmt.Errorf("%d clients were given it", s.opened)
	}
	var last workload.Call
	for i, call := range s.calls {
		if (call.Hook == workload.OnOpen) != (i == 0) || last.Hook == workload.OnClose {
			return fmt.Errorf("the hook %q was called at %v, after %q", call.Hook, call.Position, last.Hook)
		}
		last = call
	}
	switch end := s.ended; {
	case end == nil:
	case last.Hook != workload.OnClose:
		return fmt.Errorf("the client was told %+v, and the service still has the session", *end)
	case uint64(len(s.messages)) > end.Applied+end.Unknown:
		return fmt.Errorf("the client was told %+v, and %d messages were applied", *end, len(s.messages))
	case !end.RepliesLost && end.Cause != last.Cause:
		return fmt.Errorf("the client was told %+v, and the service that the cause was %v", *end, last.Cause)
	}
	return nil
}
