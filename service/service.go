package service

import (
	"errors"
	"io"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// ClusteredService is a deterministic state machine. Every replica calls the same hooks with the same
// arguments in the same order, one at a time, on one goroutine. A panic in a hook stops the node.
//
// The first three hooks are required. Embed [Base] for the others.
type ClusteredService interface {
	// OnStart is the first call on each instance. The snapshot is nil if the service starts from
	// nothing, and is valid only during the call. An error stops the node.
	OnStart(c Cluster, snapshot *Snapshot) error
	// OnSessionMessage gets each message of a session once, in order. It must copy what it keeps of
	// msg, and must not change it.
	OnSessionMessage(s *ClientSession, msg []byte)
	// OnTakeSnapshot writes all of the service's state, and changes none. After an error or a panic
	// the node carries on without this snapshot.
	OnTakeSnapshot(w io.Writer) error

	// OnInit comes once in the cluster's life, before any session: the place for the first timer.
	OnInit()
	// OnSessionOpen comes before the session's first message.
	OnSessionOpen(s *ClientSession)
	// OnSessionDisconnect comes when the client has been silent for its disconnect timeout: the place to
	// cancel its orders. The session stays open, and keeps what it is offered. A failover is no disconnect.
	OnSessionDisconnect(s *ClientSession)
	// OnSessionResume comes when the client is back after a disconnect, before its next message.
	OnSessionResume(s *ClientSession)
	// OnSessionTakeover comes when another client of the same principal has taken a named session over, before any
	// OnSessionResume and before that client's first message. It may close the session.
	OnSessionTakeover(s *ClientSession, t Takeover)
	// OnSessionClose is the last call for a session. Replies that it offers come before the close.
	OnSessionClose(s *ClientSession, reason CloseReason)
	// OnTimerEvent comes once for each timer that reaches its deadline.
	OnTimerEvent(t Timer)
	// OnSelfMessage gets each message given to Cluster.Offer. It borrows msg, as OnSessionMessage does.
	OnSelfMessage(msg []byte)
	// OnNewLeadershipTermEvent comes when a leader takes office.
	OnNewLeadershipTermEvent(t Leadership)
	// AppVersions gives the application versions whose rules this build has, from 1 up. It may be called
	// before OnStart. A new cluster starts at the newest, and a node stops at a version outside them.
	AppVersions() (oldest, newest uint32)
	// OnAppVersionChange comes when an operator has activated a higher version, which Cluster.AppVersion
	// now gives: the place to convert state. Versions may have been skipped.
	OnAppVersionChange(from, to uint32)
	// OnConfigCheck is asked before a change to the live configuration, and must change nothing. An error, or a
	// panic, refuses the change, and the operator is given the error's text.
	OnConfigCheck(c ConfigChange) error
	// OnConfigChange comes once for each change that is made, during a suspension too. It does not come again for
	// the values in a snapshot: OnStart finds those in the Cluster.
	OnConfigChange(c ConfigChange)
	// OnQuery answers a read-only request, on one replica and between two entries. It must change nothing.
	// The client is given the text of an error. A panic here fails the query, and not the node.
	OnQuery(q Query) (Answer, error)
	// OnTerminate is the last call on an instance, on this node only: the node stops in good order, or
	// replaces the instance with one loaded from a snapshot.
	OnTerminate()
}

// Base makes the optional hooks do nothing.
type Base struct{}

// OnInit does nothing.
func (Base) OnInit() {}

// OnSessionOpen does nothing.
func (Base) OnSessionOpen(*ClientSession) {}

// OnSessionDisconnect does nothing.
func (Base) OnSessionDisconnect(*ClientSession) {}

// OnSessionResume does nothing.
func (Base) OnSessionResume(*ClientSession) {}

// OnSessionTakeover does nothing.
func (Base) OnSessionTakeover(*ClientSession, Takeover) {}

// OnSessionClose does nothing.
func (Base) OnSessionClose(*ClientSession, CloseReason) {}

// OnTimerEvent does nothing.
func (Base) OnTimerEvent(Timer) {}

// OnSelfMessage does nothing.
func (Base) OnSelfMessage([]byte) {}

// OnNewLeadershipTermEvent does nothing.
func (Base) OnNewLeadershipTermEvent(Leadership) {}

// AppVersions has version 1 alone.
func (Base) AppVersions() (oldest, newest uint32) { return 1, 1 }

// OnAppVersionChange does nothing.
func (Base) OnAppVersionChange(_, _ uint32) {}

// OnConfigCheck allows every change.
func (Base) OnConfigCheck(ConfigChange) error { return nil }

// OnConfigChange does nothing.
func (Base) OnConfigChange(ConfigChange) {}

// OnQuery returns an error.
func (Base) OnQuery(Query) (Answer, error) {
	return Answer{}, errors.New("the service answers no queries")
}

// OnTerminate does nothing.
func (Base) OnTerminate() {}

// Snapshot reads what OnTakeSnapshot wrote.
type Snapshot struct {
	// Reader gives the bytes that OnTakeSnapshot wrote.
	io.Reader
	// AppVersion is the application version that was in force.
	AppVersion uint32
}

type (
	// SessionID names a session. See [lockstep.SessionID].
	SessionID = lockstep.SessionID
	// MemberID names a member within its cluster. See [lockstep.MemberID].
	MemberID = lockstep.MemberID
	// Term numbers the leaders' terms of office. See [lockstep.Term].
	Term = lockstep.Term
	// LogPosition is the index of an entry in the log. See [lockstep.Position].
	LogPosition = lockstep.Position
	// Position names one call of a hook. The index of a log entry alone is a LogPosition. See [lockstep.CallPosition].
	Position = lockstep.CallPosition
)

// Timer is a deadline in cluster time.
type Timer struct {
	// Kind and ID are the service's to choose, and together name the timer.
	Kind uint32
	ID   uint64
	// Deadline is when it comes due.
	Deadline time.Time
}

// Leadership describes a new term.
type Leadership struct {
	// Term is the one that begins.
	Term Term
	// Leader is the member that leads in it.
	Leader MemberID
	// PreviousTime is cluster time before the term, and zero in the first. No entry was made between
	// it and Cluster.Time, because of an outage or because the cluster was idle.
	PreviousTime time.Time
}

type (
	// CloseReason is why a session ended. See [lockstep.CloseReason].
	CloseReason = lockstep.CloseReason
	// CloseCause is who or what ended a session. See [lockstep.CloseCause].
	CloseCause = lockstep.CloseCause
	// Takeover describes a named session's change of hands. See [lockstep.Takeover].
	Takeover = lockstep.Takeover
)

// The causes of a close.
const (
	ClosedByClient   = lockstep.ClosedByClient
	ClosedByService  = lockstep.ClosedByService
	ClosedByOperator = lockstep.ClosedByOperator
	// Expired means that the leader heard nothing from the client for the session timeout.
	Expired = lockstep.Expired
	// SlowConsumer means that the client left too many replies unreceived.
	SlowConsumer = lockstep.SlowConsumer
	// ReplyTooLarge means that the service offered a reply above the limit on messages.
	ReplyTooLarge = lockstep.ReplyTooLarge
	// Quarantined means that the message after the last one applied, or the session's open, disconnect, resume or
	// takeover, made the service panic, and was skipped.
	Quarantined = lockstep.Quarantined
)
