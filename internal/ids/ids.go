// Package ids gives each kind of number in Lockstep a type of its own, so that two cannot be swapped.
package ids

import (
	"fmt"
	"strings"

	"github.com/lockstep-rsm/lockstep"
)

// These are defined in the root package, since users see them too.
type (
	// Position is [lockstep.Position].
	Position = lockstep.Position
	// Call is [lockstep.CallPosition].
	Call = lockstep.CallPosition
	// Term is [lockstep.Term].
	Term = lockstep.Term
	// Session is [lockstep.SessionID].
	Session = lockstep.SessionID
	// Member is [lockstep.MemberID].
	Member = lockstep.MemberID
	// Incarnation is [lockstep.Incarnation].
	Incarnation = lockstep.Incarnation
	// History is [lockstep.History].
	History = lockstep.History
	// AppVersions is [lockstep.AppVersions].
	AppVersions = lockstep.AppVersions
)

// Cluster names a cluster as it was formatted or restored. It is in every handshake and every image.
type Cluster struct {
	Name string
	// Incarnation holds the cluster id, and not the incarnation that sessions and cursors carry.
	Incarnation Incarnation
}

// Directory names one formatting of one member's data directory. It is random, and 0 is "none".
type Directory uint64

// Members names some for a message: "member 2", or "members 1, 2 and 3".
func Members(members []Member) string {
	var text strings.Builder
	for i, member := range members {
		switch {
		case len(members) == 1:
			text.WriteString("member ")
		case i == 0:
			text.WriteString("members ")
		case i == len(members)-1:
			text.WriteString(" and ")
		default:
			text.WriteString(", ")
		}
		fmt.Fprint(&text, member)
	}
	return text.String()
}
