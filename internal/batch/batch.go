// Package batch is the form of a log entry: all that the sequencer gathered for one Raft proposal.
package batch

import (
	"crypto/sha256"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// Batch is one entry. Its parts take effect in the order of the fields. One with no parts is a timer
// tick: it only moves time.
type Batch struct {
	// Term and Number are the fence: the batch counts only in an entry of that Raft term, and only
	// directly after the batch with the number before.
	Term   ids.Term
	Number uint64
	// Time is the leader's clock, in nanoseconds since 1970.
	Time int64
	// Leadership is present in batch 0 of a term, and in no other.
	Leadership *NewLeadershipTerm
	// Action is alone in its batch.
	Action   ClusterActionRequest
	Connects []Connect
	Runs     []Run
	Ends     []End
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	clear(b.Runs)
	*b = Batch{Connects: b.Connects[:0], Runs: b.Runs[:0], Ends: b.Ends[:0]}
}

// Limits bound the replicated state. They come through the log so that every replica, and every
// replay, applies the same ones.
type Limits struct {
	MaxMessageBytes int64
	MaxSessions     int64
	MaxTimers       int64
	OutboxSoftBytes int64
	OutboxHardBytes int64
}

// NewLeadershipTerm opens a term.
type NewLeadershipTerm struct {
	Leader ids.Member
	// Seed starts the service's random source, if this is the first term of the cluster.
	Seed   uint64
	Limits Limits
}

// ClusterActionRequest is something that every replica does at one position.
type ClusterActionRequest struct {
	Action schema.Action
	// Taker is the member that takes a snapshot, or 0 for all.
	Taker ids.Member
}

// TokenHash stands for a session's secret, which itself never enters the log.
type TokenHash [sha256.Size]byte

// Connect opens a session if Session is 0, and otherwise resumes it.
type Connect struct {
	// Request lets the leader match the answer to its connection.
	Request    uint64
	Session    ids.Session
	TokenHash  TokenHash
	Connection uint64
	Received   uint64
}

// Run is messages of one session, perhaps none, and its ack of replies.
type Run struct {
	Session    ids.Session
	Connection uint64
	Received   uint64
	Messages   run.Run
}

// End closes a session, forgets it, or both.
type End struct {
	Session ids.Session
	Ending  schema.Ending
}
