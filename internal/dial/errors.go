package dial

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Package client exports these errors, and documents them.
var (
	ErrUnavailable      = errors.New("the cluster is unavailable")
	ErrRefused          = errors.New("refused")
	ErrDenied           = errors.New("denied")
	ErrDeclined         = errors.New("declined")
	ErrUntrusted        = errors.New("the node is not trusted")
	ErrSuperseded       = errors.New("the session has been taken over")
	ErrNoSession        = errors.New("no such session")
	ErrRepliesGone      = errors.New("the session does not have that reply")
	ErrOtherIncarnation = errors.New("the cluster has another history")
)

// ErrUnanswered means that the connection broke after the leader had taken a request.
var ErrUnanswered = errors.New("the leader took the request and went away, so its outcome is unknown")

var errNoToken = errors.New("no token")

// Class is what a failure at one node says about trying again.
type Class int

// The classes.
const (
	// Transient says nothing about other nodes, or about later: the node is down, silent, behind or not the leader.
	Transient Class = iota
	// Busy is a node's refusal for lack of room. The pause before the next try grows.
	Busy
	// Mismatch is a fault in credentials, certificates, the cluster's name or the protocol's version. Only a change
	// of files or settings mends it, at one end or the other.
	Mismatch
	// Rejected is a node's verdict from its own state, as on a session that it does not have. It ends a search for
	// the leader, whose word is the only one. Where any node would do, another may say otherwise.
	Rejected
	// Final is a refusal of the request itself, which every node would repeat.
	Final
)

// Classify is the one rule for which errors are worth another try. Err may be several errors joined.
func Classify(err error) Class {
	switch {
	case refusedWithAny(err, schema.RefusalForbidden, schema.RefusalMalformed):
		return Final
	case IsForeign(err), errors.Is(err, errNoToken), refusedWithAny(err, schema.RefusalUnauthenticated, schema.RefusalTLSMismatch):
		return Mismatch
	case RefusedWith(err, schema.RefusalBusy):
		return Busy
	// A node of an earlier incarnation is left over from before a restore.
	case refusedWithAny(err, schema.RefusalStaleConnection, schema.RefusalEarlierIncarnation):
		return Transient
	case errors.Is(err, ErrRefused):
		return Rejected
	}
	return Transient
}

// IsForeign reports whether err is a Mismatch that shows the node to be no usable member of the cluster.
func IsForeign(err error) bool {
	return errors.Is(err, ErrUntrusted) || refusedWithAny(err, schema.RefusalWrongCluster, schema.RefusalUnsupportedVersion)
}

// Refusal is a node's Refused frame. It matches ErrRefused, and the error for its code if there is one.
type Refusal struct {
	Address string
	wire.Refused
}

// Error quotes the node's text only if that could act on a terminal, since it mostly has quotes of its own.
func (r *Refusal) Error() string {
	if utf8.ValidString(r.Text) && !strings.ContainsFunc(r.Text, func(c rune) bool { return !strconv.IsPrint(c) }) {
		return fmt.Sprintf("refused by %s: %s", r.Address, r.Text)
	}
	return fmt.Sprintf("refused by %s: %q", r.Address, r.Text)
}

// Is implements the matching of errors.Is.
func (r *Refusal) Is(target error) bool {
	switch target {
	case ErrDenied:
		return r.Code == schema.RefusalUnauthenticated || r.Code == schema.RefusalForbidden
	case ErrSuperseded:
		return r.Code == schema.RefusalSuperseded
	case ErrNoSession:
		return r.Code == schema.RefusalUnknownSession
	case ErrOtherIncarnation:
		return r.Code == schema.RefusalOtherIncarnation
	case ErrRepliesGone:
		return r.Code == schema.RefusalRepliesGone
	}
	return target == ErrRefused || target == codeError(r.Code)
}

// codeError is a target for errors.Is, which looks at every one of several joined refusals.
type codeError schema.Refusal

func (c codeError) Error() string { return schema.Refusal(c).String() }

// RefusedWith reports whether err holds a refusal with that code.
func RefusedWith(err error, code schema.Refusal) bool { return errors.Is(err, codeError(code)) }

func refusedWithAny(err error, codes ...schema.Refusal) bool {
	return slices.ContainsFunc(codes, func(code schema.Refusal) bool { return RefusedWith(err, code) })
}
