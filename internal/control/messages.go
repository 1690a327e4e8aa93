// Package control is what passes between the consensus module and the agent on one node. None of it
// is replicated, so none of it may change replicated state.
package control

import (
	"io"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// Entry is a committed log entry as the agent reads it. Data is empty for Raft's own entries.
type Entry struct {
	Term lockstep.Term
	Data []byte
}

// Command goes from the consensus module to the agent.
type Command interface{ command() }

// JoinLog has the agent follow the log. An agent that has not yet reached Image first loads the image
// at that position into a new service. Image 0 is the empty state before the first entry.
type JoinLog struct{ Image lockstep.Position }

// TakeSnapshot has the agent write an image at the first position at which all its output is released.
type TakeSnapshot struct{}

// TerminationPosition has the agent stop once it has applied Position.
type TerminationPosition struct{ Position lockstep.Position }

// KeepEvidence has the agent write an image that goes into no catalog.
type KeepEvidence struct {
	Save func(write func(io.Writer) error)
}

func (KeepEvidence) command()        {}
func (JoinLog) command()             {}
func (TakeSnapshot) command()        {}
func (TerminationPosition) command() {}

// Event goes from the agent to the consensus module. One that a client may hear of waits until its entry is released.
type Event interface{ event() }

// AckKind is what a ServiceAck is for.
type AckKind uint8

// The kinds of ServiceAck.
const (
	AckStart AckKind = iota + 1
	AckJoin
	AckSnapshot
	AckTermination
)

// ServiceAck says that the agent has done something. IDs count from 0 without gaps.
type ServiceAck struct {
	ID       uint64
	Position lockstep.Position
	Kind     AckKind
	// Err is why a snapshot was not taken.
	Err error
}

// LeadershipStarted says that the agent has applied batch 0 of a term that this node leads.
type LeadershipStarted struct {
	Term      lockstep.Term
	Suspended bool
	// Config has the limits in force. Unless Unfit is nil, it is why this node's own were not taken.
	Config *liveconfig.State
	Unfit  error
	// Sessions is every session, closed ones too, in id order.
	Sessions []Session
}

// Session is what a leader needs of a session's replicated state.
type Session struct {
	Outbox *outbox.Outbox
	Epoch  uint64
	// Address is that of its latest connection.
	Principal, Name, Address string
	Disconnected             bool
	Timeouts                 batch.Timeouts
	// MaxMessageBytes is the highest limit that the session's client may have been told of.
	MaxMessageBytes int64
	// Acked is the last reply whose ack is in the log, and Silence is what leaders have logged since.
	Acked   uint64
	Silence batch.Silence
}

// SessionConnected answers a batch.Connect, on the node that led its term. The Session is zero if it was refused.
type SessionConnected struct {
	// Incarnation is the history's.
	Incarnation lockstep.Incarnation
	Term        lockstep.Term
	Request     uint64
	Session     Session
	Refusal     schema.Refusal
	// Full says that the cluster has no place for another session. Without it, RefusalTooManySessions is for the principal alone.
	Full bool
	// Takeover is set if the session has changed hands.
	Takeover *lockstep.Takeover
}

// SessionRemoved says that a session has been forgotten, on the node that led the term.
type SessionRemoved struct {
	Term    lockstep.Term
	Session lockstep.SessionID
}

// CloseDecided is what became of a batch.SessionClose.
type CloseDecided struct {
	lockstep.ClosedSessions
	// Ambiguous says that nothing was closed, since several principals have a session of that name.
	Ambiguous bool
}

// ActionApplied reports a cluster action. After a shutdown the agent reads no further until it gets
// a TerminationPosition, or a JoinLog if the shutdown is long past.
type ActionApplied struct {
	Term     lockstep.Term
	Number   uint64
	Position lockstep.Position
	Request  batch.ClusterActionRequest
	Digest   uint64
	Config   ConfigDecided
	Close    CloseDecided
	// Err is why this node took no snapshot.
	Err error
}

func (ServiceAck) event()        {}
func (LeadershipStarted) event() {}
func (SessionConnected) event()  {}
func (SessionRemoved) event()    {}
func (ActionApplied) event()     {}

// Progress is where the agent stands. Only the latest matters.
type Progress struct {
	Applied lockstep.Position
	// History is zero until the first term of this incarnation is applied.
	History lockstep.History
	// AppVersion is the one in force, and 0 until the first term is applied.
	AppVersion uint32
	// Term and NextBatch are the fence: batches of Term below NextBatch have passed it.
	Term      lockstep.Term
	NextBatch uint64
	// Time is cluster time, and Deadline that of the earliest timer if HasTimer, in nanoseconds since 1970.
	Time      int64
	Deadline  int64
	HasTimer  bool
	Suspended bool
	// Dispute is why, unless an operator asked for the suspension.
	Dispute batch.Check
	// Sessions counts closed ones too, until they are forgotten.
	Sessions int
	// Digest sums up the service's output so far.
	Digest uint64
	// Timers are pending, and OutboxBytes is the sum over the sessions.
	Timers      int
	OutboxBytes int64
	// Imaging is set while an image is written or loaded, which may take long without being a stall.
	Imaging bool
}

// Finished reports whether the agent has done all that an entry calls for. It counts a snapshot's entry as applied
// while it is still writing the image.
func (p Progress) Finished(position lockstep.Position) bool {
	return p.Applied > position || (p.Applied == position && !p.Imaging)
}
