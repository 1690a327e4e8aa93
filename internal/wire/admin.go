package wire

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// The commands of an AdminRequest. Any node answers CommandStatus and CommandAcceptLoss; the others go to the leader.
const (
	CommandStatus   = "status"
	CommandSnapshot = "snapshot"
	CommandSuspend  = "suspend"
	CommandResume   = "resume"
	CommandShutdown = "shutdown"
	CommandActivate = "activate"

	CommandAcceptClock = "accept-clock"
	CommandAcceptLoss  = "accept-loss"
)

// AdminRequest is the only frame of an operator's connection.
type AdminRequest struct {
	// Cluster is checked if it is given.
	Cluster string `json:"cluster,omitempty"`
	Command string `json:"command"`
	// Args has a form that depends on the command.
	Args json.RawMessage `json:"args,omitempty"`
}

// AdminResponse answers an AdminRequest.
type AdminResponse struct {
	Error string `json:"error,omitempty"`
	// Declined says that the request was understood and judged unsafe or impossible, and has changed nothing.
	Declined bool `json:"declined,omitempty"`
	// Result has a form that depends on the command.
	Result json.RawMessage `json:"result,omitempty"`
}

// Applied is the result of a command that takes effect through the log.
type Applied struct {
	Position ids.Position `json:"position"`
}

// Activation is the arguments of CommandActivate.
type Activation struct {
	Version uint32 `json:"version"`
}

// AcceptLoss is the arguments of CommandAcceptLoss. Every member is sent it without Final, and then with.
type AcceptLoss struct {
	// Term is the highest that any of them has.
	Term  ids.Term `json:"term"`
	Final bool     `json:"final,omitempty"`
}

// StatusResult is the result of CommandStatus.
type StatusResult struct {
	// Status is that of the node that answers.
	Status MemberStatus `json:"status"`
	// Members maps every member to its address for clients.
	Members map[ids.Member]string `json:"members"`
	View    View                  `json:"view"`
	Sites   []SiteStatus          `json:"sites,omitempty"`
}

// Role is what a member does in the present term.
type Role string

// The roles. Only a client reports Unreachable.
const (
	Leader      Role = "leader"
	Follower    Role = "follower"
	NonVoter    Role = "non-voter"
	Unreachable Role = "unreachable"
)

// MemberStatus is what a node says of itself.
type MemberStatus struct {
	ID      ids.Member `json:"id"`
	Role    Role       `json:"role"`
	Address string     `json:"address"`
	Term    ids.Term   `json:"term"`
	// CommitPosition is the last entry that the node knows to be committed.
	CommitPosition ids.Position `json:"commit_position"`
	// AppliedPosition is the last entry that its service has been given.
	AppliedPosition ids.Position `json:"applied_position"`
	// ConfirmedPosition is the last entry whose output may leave the node, since a majority has computed the same.
	ConfirmedPosition ids.Position `json:"confirmed_position"`
	// FirstPosition is the oldest entry still in its log.
	FirstPosition ids.Position `json:"first_position"`
	// ImagePosition and ImageDigest, a SHA-256 in hex, describe its newest image.
	ImagePosition ids.Position `json:"image_position"`
	ImageDigest   string       `json:"image_digest"`
	// History has the incarnation that cursors and sessions carry, and where a restore began it.
	History ids.History `json:"history,omitzero"`
	// AppVersion is the application version at the applied position, and AppVersions are those that its build supports.
	AppVersion  uint32          `json:"app_version"`
	AppVersions ids.AppVersions `json:"app_versions"`
	// StreamHoles counts the streams of which it has yet to fetch some events from the other members.
	StreamHoles int `json:"stream_holes"`
	// Ready says that the node follows or is a leader, and that its service is caught up: it came within a second of
	// all that the cluster had committed, and has not fallen five behind since.
	Ready     bool `json:"ready"`
	Suspended bool `json:"suspended"`
	// SuspendedFor says why, unless an operator asked for it.
	SuspendedFor string `json:"suspended_for,omitempty"`
	// InDoubt says that the node may have lost its last writes, and has not caught up with a leader since.
	InDoubt bool `json:"in_doubt,omitempty"`
	// ClockSkew is how far its wall clock is ahead of cluster time. In JSON it is nanoseconds.
	ClockSkew time.Duration `json:"clock_skew"`
	// Waiting says whom the node waits for and why, if it cannot be sure that going on is safe.
	Waiting string `json:"waiting,omitempty"`
	// Quarantine lists the calls of hooks that it has been told to skip.
	Quarantine []batch.Quarantine `json:"quarantine,omitempty"`
}

// Printable quotes a text that came from a node, but only if it would otherwise act on a terminal or break a line.
func Printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
