// Package ids has the ids that users never see: of a cluster, a data directory and a Raft replica.
package ids

import (
	"fmt"
	"strings"

	"github.com/lockstep-rsm/lockstep"
)

// Cluster names a cluster as it was formatted or restored. It is in every handshake and every image.
type Cluster struct {
	Name string
	// Incarnation holds the cluster id, and not the incarnation that sessions and cursors carry.
	Incarnation lockstep.Incarnation
}

// Directory names one formatting of one member's data directory. It is random, and 0 is "none".
type Directory uint64

// Members names some for a message: "member 2", or "members 1, 2 and 3".
func Members(members []lockstep.MemberID) string {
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
