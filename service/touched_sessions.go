package service

import (
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// touchedSessions lists the sessions that the current entry has changed, each once. It is empty between entries.
type touchedSessions struct {
	sessions []*ClientSession
	// held is a buffer that publish reuses.
	held []control.HeldOutbox
}

func (t *touchedSessions) add(s *ClientSession) {
	if !s.touched {
		s.touched = true
		t.sessions = append(t.sessions, s)
	}
}

// publish hands the sessions' outboxes to output, which shows them to the clients once the entry is confirmed.
func (t *touchedSessions) publish(output *control.Output, seen wire.Seen) {
	if len(t.sessions) == 0 {
		return
	}
	for _, s := range t.sessions {
		t.held = append(t.held, control.HeldOutbox{Outbox: s.outbox, Mark: s.publish(seen)})
	}
	output.HoldOutboxes(t.held)
	clear(t.held)
	t.held = t.held[:0]
	clear(t.sessions)
	t.sessions = t.sessions[:0]
}
