// Package batch is the form of a log entry: all that the sequencer gathered for one Raft proposal.
package batch

import (
	"crypto/sha256"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// Batch is one entry. Its parts take effect in the order of the fields. One with no parts is a timer
// tick: it only moves time.
type Batch struct {
	// Term and Number are the fence: the batch counts only in an entry of that Raft term, and only
	// directly after the batch with the number before.
	Term   lockstep.Term
	Number uint64
	// Time is the leader's cluster time, in nanoseconds since 1970.
	Time int64
	// Leadership is present in batch 0 of a term, and in no other.
	Leadership *NewLeadershipTerm
	// Action is alone in its batch.
	Action   ClusterActionRequest
	Silences []SessionSilence
	Connects []Connect
	Runs     []Run
	Ends     []End
	// Confirmed records the confirmed digests of earlier entries. Every replica checks its own output against it.
	Confirmed confirm.Record
	// Version1 marks a batch of the first format. It has no record; a Checkpoint had the members log reports instead.
	Version1, Checkpoint bool
}

// CallsNoHook reports whether the batch must call no hook, not even a timer's. Such a batch has images taken, and they must
// hold exactly the state that its record confirms.
func (b *Batch) CallsNoHook() bool { return !b.Version1 && b.Action.TakesImages() }

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	clear(b.Runs)
	digests := b.Confirmed.Output.Values[:0]
	*b = Batch{Silences: b.Silences[:0], Connects: b.Connects[:0], Runs: b.Runs[:0], Ends: b.Ends[:0]}
	b.Confirmed.Output.Values = digests
}

// NewLeadershipTerm opens a term.
type NewLeadershipTerm struct {
	Leader lockstep.MemberID
	// Seed starts the service's random source, if this is the first term of an incarnation.
	Seed   uint64
	Limits lockstep.Limits
	// Incarnation is that of the leader's directory, and Inherited the last entry that it is sure to share with the cluster
	// from which it was restored.
	Incarnation lockstep.Incarnation
	Inherited   lockstep.Position
	// AppVersion is the one at which the cluster is founded, if this is its first term.
	AppVersion uint32
	// AbandonsTerm, unless 0, is the last term of which an operator has accepted to lose entries. If no later term
	// has begun, this one begins a new history, which is sure to share the entries up to Inherited.
	AbandonsTerm lockstep.Term
}

// ClusterActionRequest is something that every replica does at one position.
type ClusterActionRequest struct {
	Action schema.Action
	// Taker is the member that takes a snapshot, or 0 for all.
	Taker lockstep.MemberID
	// Dispute is set in a suspension that the leader has made by itself.
	Dispute Check
	// AppVersion is the one that an activation puts in force.
	AppVersion uint32
	// Change is set for ActionConfigure, and for no other.
	Change *ConfigChange
	// Close is set for ActionCloseSessions, and for no other.
	Close *SessionClose
}

// TakesImages is true of a snapshot and of a shutdown.
func (a ClusterActionRequest) TakesImages() bool {
	return a.Action == schema.ActionSnapshot || a.Action == schema.ActionShutdown
}

// TokenHash stands for a session's secret, which itself never enters the log.
type TokenHash [sha256.Size]byte

// Timeouts are those that a session has asked for, in whole milliseconds. Zero is the leader's default.
type Timeouts struct{ Disconnect, Expiry time.Duration }

// Silence is how much of a session's timeouts is used up. It counts only time in which a leader was serving.
type Silence struct {
	// Silent is the time since the client was heard. Unacking is for how long it has been there and owed an ack.
	Silent, Unacking time.Duration
}

// SessionSilence replaces the Silence that the replicas keep for a session, from which the next leader counts on.
type SessionSilence struct {
	Session lockstep.SessionID
	// Epoch is as in a Run.
	Epoch uint64
	Silence
}

// Connect resumes a session or, if Session is 0, opens one or takes over the one that has its Name.
type Connect struct {
	// Request lets the leader match the answer to its connection.
	Request         uint64
	Session         lockstep.SessionID
	TokenHash       TokenHash
	Connection      uint64
	Received        uint64
	Principal, Name string
	Admin           bool
	// FirstReply, unless 0, must still be in the outbox, or be the next, for a takeover to succeed.
	FirstReply uint64
	Timeouts   Timeouts
	// Incarnation is that of the history which the client knows, or 0.
	Incarnation lockstep.Incarnation
	// Address is where the connection comes from. It is empty only in an old log, whose replay must give the output that it
	// gave then: such a connect is held to no principal's limit, and its takeover calls no hook.
	Address string
}

// Run is messages of one session, perhaps none, and its ack of replies.
type Run struct {
	Session lockstep.SessionID
	// Epoch counts the session's connects. A run or an end from before the latest is ignored.
	Epoch    uint64
	Received uint64
	Messages run.Run
}

// End closes a session, forgets it, or both; or it says that the client is away.
type End struct {
	Session lockstep.SessionID
	Ending  schema.Ending
	Epoch   uint64
}
