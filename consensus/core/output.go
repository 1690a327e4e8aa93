package core

import (
	"log/slog"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
)

// Output is what the core wants done. It must be carried out, each list in its order, before the next Observe.
type Output struct {
	// Notices are for clients' connections, and come before the proposals.
	Notices []Notice
	// Proposals are for Raft.
	Proposals []Proposal
	// Commands are for the agent.
	Commands []control.Command
	// Lines are for the node's log.
	Lines []Line

	// Window, unless it is 0, is how many unsequenced bytes each connection may send from now on.
	Window uint64
	// Started says that the service has joined the log for the first time.
	Started bool
	// ReportChanged has this member's confirm.Report sent to the others.
	ReportChanged bool
	// ReadClock asks for a Clock.Steer without waiting for the next.
	ReadClock bool
	// ImagesChanged says that there may be an image to fetch, to give to Raft or to remove.
	ImagesChanged bool
	// HandOver says that this member should give up the lead. Handover.Reason says why.
	HandOver bool
	// Diverged is set once, when this replica is outvoted.
	Diverged *lockstep.Divergence
	// Stop is why the node must stop. It is ErrStopped after a cluster shutdown.
	Stop error
}

// Reset empties the output, and keeps its memory.
func (o *Output) Reset() {
	clear(o.Notices)
	clear(o.Proposals)
	clear(o.Commands)
	clear(o.Lines)
	*o = Output{Notices: o.Notices[:0], Proposals: o.Proposals[:0], Commands: o.Commands[:0], Lines: o.Lines[:0]}
}

func (o *Output) notify(kind NoticeKind, c *Connection) {
	o.Notices = append(o.Notices, Notice{Kind: kind, Connection: c})
}

// Proposal is a batch, encoded as a log entry. The core reuses the memory of Entry.
type Proposal struct {
	Term   lockstep.Term
	Number uint64
	Entry  []byte
	// Repeated says that it has been proposed before.
	Repeated bool
}

// Notice says that something has happened to a connection. The connection has the details.
type Notice struct {
	Kind       NoticeKind
	Connection *Connection
}

// NoticeKind is what has happened.
type NoticeKind uint8

// The kinds of notice. A connection gets one Accepted or Refused at most.
const (
	// Accepted has the client sent its Greeting, and then the replies in the Outbox.
	Accepted NoticeKind = iota + 1
	// Refused has the client sent its Refusal.
	Refused
	// Sequenced says that more of its messages have gone into a batch, which earns it credit.
	Sequenced
	// LimitsChanged has the client told of the new Limits.
	LimitsChanged
	// LoanGranted lets the frame be read for which Borrow was called.
	LoanGranted
	// Finished has the client sent what is left in the Outbox, and then ends the connection.
	Finished
	// Redirected ends the connection, and sends the client to the Successor.
	Redirected
	// Aborted ends the connection at once.
	Aborted
)

// Line is one for a slog.Logger.
type Line struct {
	Level   slog.Level
	Message string
	Attrs   []any
}
