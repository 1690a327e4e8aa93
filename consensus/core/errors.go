package core

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

var (
	// ErrStopped is the cause of a node's stop when nothing has gone wrong.
	ErrStopped = errors.New("the node has stopped")
	// ErrDeposed ends a request whose outcome this member cannot know. Its client gets no answer, and asks the next leader.
	ErrDeposed = errors.New("this node has ceased to lead")
	// ErrConnectionEnded is for input on a connection that has outlived its term, or that another has replaced.
	ErrConnectionEnded = errors.New("the connection has been ended")
)

// NotLeader is the error of a request that has changed nothing, and is for another member.
type NotLeader struct {
	// Leader is where to ask, or 0 if that is not known.
	Leader lockstep.MemberID
}

func (*NotLeader) Error() string { return "not the leader" }

// Declined is the error of a request that has changed nothing, and that it is no use to repeat as things stand.
type Declined struct{ Reason error }

func (d *Declined) Error() string { return d.Reason.Error() }

// Declinef returns a *Declined.
func Declinef(format string, args ...any) error { return &Declined{fmt.Errorf(format, args...)} }

// IsDeclined reports whether err is or wraps a *Declined.
func IsDeclined(err error) bool { return errors.As(err, new(*Declined)) }

// Refusal is an error that a client is sent as a frame.
type Refusal wire.Refused

func (r *Refusal) Error() string { return r.Text }

// Forked refuses a client that has been told something which this history lacks.
func Forked(proof string) *Refusal {
	return &Refusal{Code: schema.RefusalOtherIncarnation, Text: "the cluster's history has forked from the one that this client has seen: " + proof}
}

// refusalOfConnect words the agent's answer to an open or a resume.
func refusalOfConnect(e control.SessionConnected, principal string, limits *lockstep.Limits) *Refusal {
	r := &Refusal{Code: e.Refusal, Text: "a later connection owns the session"}
	switch e.Refusal {
	case schema.RefusalTooManySessions:
		r.Text = fmt.Sprintf("the cluster has %d sessions, which is its limit", limits.MaxSessions)
		if !e.Full {
			r.Text = fmt.Sprintf("principal %q has as many sessions as it may; see lockstep.principal_sessions", principal)
		}
	case schema.RefusalUnknownSession:
		r.Text = "the cluster has no such session"
	case schema.RefusalSuperseded:
		r.Text = "another client has taken the session over"
	case schema.RefusalOtherIncarnation:
		r.Text = "the cluster has been restored, recovered or formatted since, or an operator has accepted a loss, and may lack what this client has seen"
	case schema.RefusalEarlierIncarnation:
		r.Text = "the node is of an earlier incarnation than the client"
	case schema.RefusalRepliesGone:
		r.Text = "the first reply asked for has been acked, or has not been offered"
	}
	return r
}
