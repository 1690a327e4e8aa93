package wire

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/lockstep-rsm/lockstep"
)

// The commands of an AdminRequest. Any node answers CommandStatus, CommandReaders and CommandAcceptLoss; the others go to the leader.
const (
	CommandStatus   = "status"
	CommandSnapshot = "snapshot"
	CommandSuspend  = "suspend"
	CommandResume   = "resume"
	CommandShutdown = "shutdown"
	CommandActivate = "activate"

	CommandSessions      = "sessions"
	CommandCloseSessions = "close-sessions"
	CommandStreams       = "streams"
	CommandReaders       = "readers"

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
	// More says that the result is a list, which goes on in the next frame.
	More bool `json:"more,omitempty"`
}

// Applied is the result of a command that takes effect through the log.
type Applied struct {
	Position lockstep.Position `json:"position"`
}

// Activation is the arguments of CommandActivate.
type Activation struct {
	Version uint32 `json:"version"`
}

// AcceptLoss is the arguments of CommandAcceptLoss. Every member is sent it without Final, and then with.
type AcceptLoss struct {
	// Term is the highest that any of them has.
	Term  lockstep.Term `json:"term"`
	Final bool          `json:"final,omitempty"`
}

// StatusResult is the result of CommandStatus.
type StatusResult struct {
	// Status is that of the node that answers.
	Status lockstep.MemberStatus `json:"status"`
	// Members maps every member to its address for clients.
	Members map[lockstep.MemberID]string `json:"members"`
	View    lockstep.View                `json:"view"`
	Sites   []lockstep.SiteStatus        `json:"sites,omitempty"`
}

// Printable quotes a text that came from a node, but only if it would otherwise act on a terminal or break a line.
func Printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
