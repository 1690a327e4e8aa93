// Package ids gives each kind of number in Lockstep a type of its own, so that two cannot be swapped.
package ids

import (
	"fmt"
	"strconv"
	"strings"
)

// Position is the index of an entry in the replicated log. The first entry is 1; 0 is "before all".
type Position uint64

// Call names one call of a hook, in all of the cluster's history.
type Call struct {
	Entry Position
	// Index counts the hooks that the entry has called, from 1.
	Index uint32
}

// Term is a Raft term. At most one member leads in each.
type Term uint64

// Session names a client session. Ids start at 1 and are never given out twice.
type Session uint64

// Member names a node within its cluster. Ids start at 1; 0 is "none".
type Member uint64

// Incarnation tells apart histories that were started under one cluster name.
type Incarnation uint64

// MarshalText gives 16 hex digits, as in a cursor. Many readers of JSON would round the number.
func (i Incarnation) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%016x", uint64(i)), nil }

// UnmarshalText reads what MarshalText gave.
func (i *Incarnation) UnmarshalText(text []byte) error {
	number, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil || len(text) != 16 {
		return fmt.Errorf("%q is not 16 hex digits", text)
	}
	*i = Incarnation(number)
	return nil
}

// History is a cluster's past as clients know it.
type History struct {
	// Incarnation is the one in cursors and sessions. It is drawn in the first term after a format or a restore,
	// and a later one is higher.
	Incarnation Incarnation `json:"incarnation"`
	// A restored cluster has what Parent had up to position After. Beyond that the two may differ.
	Parent Incarnation `json:"parent,omitzero"`
	After  Position    `json:"after,omitzero"`
}

// Cluster names one history of one cluster. It is in every handshake and every image.
type Cluster struct {
	Name        string
	Incarnation Incarnation
}

// Directory names one formatting of one member's data directory. It is random, and 0 is "none".
type Directory uint64

// AppVersions is the application versions that a build can run, both ends included.
type AppVersions struct {
	Oldest uint32 `json:"oldest"`
	Newest uint32 `json:"newest"`
}

// Contains reports whether the build can run a version.
func (v AppVersions) Contains(version uint32) bool { return v.Oldest <= version && version <= v.Newest }

func (v AppVersions) String() string {
	if v.Oldest == v.Newest {
		return fmt.Sprint(v.Oldest)
	}
	return fmt.Sprintf("%d to %d", v.Oldest, v.Newest)
}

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
