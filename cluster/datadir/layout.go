// Package datadir is the layout of a node's data directory, and a way to read one without changing a byte of it.
// Package cluster and the lockstep command share it. It is not for users.
package datadir

import (
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

// Format is the version of the layout.
const Format = 1

// The subdirectories.
const (
	StoreDir  = "store"
	LogDir    = "log"
	ImageDir  = "images"
	StreamDir = "streams"
)

// The files in StoreDir that are written without a sync: the member's latest votes on its output, and how far it has acked.
const (
	VotesFile = "votes"
	AcksFile  = "acks"
)

// The store's keys for an Identity, a LogNote, the list of quarantined calls, and the call in which the last run panicked.
const (
	IdentityKey   = "identity"
	LogNoteKey    = "log-end"
	QuarantineKey = "quarantine"
	PoisonKey     = "poison"
)

// Identity says whose a data directory is. It is written last by a format, and never changed.
type Identity struct {
	Format      int             `json:"format"`
	Cluster     string          `json:"cluster"`
	Incarnation ids.Incarnation `json:"incarnation"`
	Member      ids.Member      `json:"member"`
	Founders    []ids.Member    `json:"founders"`
	Directory   ids.Directory   `json:"directory"`
	// Inherited is, if a restore made it, the last entry that the old cluster is sure to have had too. Otherwise it is 0.
	Inherited ids.Position `json:"inherited,omitempty"`
	// Joined is the directory's id in Raft, unless it is a founder's.
	Joined ids.Replica `json:"joined,omitempty"`
}

// LogNote is what the store knows the log to have reached.
type LogNote struct {
	log.End
	// Committed holds for a log that reaches End. The log's own commit index is written only along with later
	// entries, so by that alone a replay would stop short of the very entry that stopped the node.
	Committed ids.Position `json:"committed"`
}
