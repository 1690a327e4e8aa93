package consensus

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// A client gives an attempt up when its connection breaks, but what it has written may still arrive: a Suspend,
// say, after the Resume that followed its second attempt. So the leader numbers the requests that would change
// something, and has the client confirm each. An attempt that was given up before that is never confirmed. One
// whose confirmation is late finds that the term is over, or that a request with a higher number has been taken.
// Only requests that could undo each other compete, or a flow of quick ones would starve any that is slow.

const confirmTimeout = 5 * time.Second

// ticket is a request's place among those of one term.
type ticket struct {
	term   ids.Term
	number uint64
	// kind is the same for requests that could undo each other.
	kind auth.Action
}

var errOvertaken = &refusal{Code: schema.RefusalBusy, Text: "a later request has overtaken this one"}

// confirm returns nil if this node leads, and the client still wants what it has asked for.
func (m *Module) confirm(call *adminCall, kind auth.Action) error {
	if kind == auth.Resume {
		kind = auth.Suspend
	}
	if err := m.asLeader(func(l *leadership) {
		l.lastTicket++
		call.ticket = ticket{l.term, l.lastTicket, kind}
	}); err != nil {
		return err
	}
	say(call.conn, new(wire.Encoder).Admin(nil))
	_ = call.conn.SetReadDeadline(time.Now().Add(confirmTimeout)) // a broken connection fails the read
	frame, err := call.frames.Next(wire.ControlBytes)
	_ = call.conn.SetReadDeadline(time.Time{})
	switch {
	case err != nil:
		return &refusal{Code: schema.RefusalBusy, Text: "the request was not confirmed"}
	case frame.Kind != schema.BodyAdmin || len(frame.Admin()) > 0:
		return &refusal{Code: schema.RefusalMalformed, Text: fmt.Sprintf("an empty Admin must confirm the request, and not this %v", frame.Kind)}
	}
	return m.inTurn(call, func(*leadership) {})
}

// inTurn is asLeader for an admin's request, and refuses one that has been overtaken.
func (m *Module) inTurn(call *adminCall, do func(*leadership)) error {
	overtaken := false
	err := m.asLeader(func(l *leadership) {
		if overtaken = call.ticket.term != l.term || call.ticket.number < l.takenTickets[call.ticket.kind]; !overtaken {
			l.takenTickets[call.ticket.kind] = call.ticket.number
			do(l)
		}
	})
	if overtaken {
		return errOvertaken
	}
	return err
}
