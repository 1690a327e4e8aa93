package measure

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// Vitals is all that a node measures, at one moment. Counts and times are since its start.
type Vitals struct {
	lockstep.MemberStatus
	Elections       uint64
	Members, Voters int

	// Lag is how far in the past the node is last known to have been caught up. LagBytes is the committed
	// entries in its own log that its service has yet to apply.
	Lag      time.Duration
	LagBytes int64

	Messages                      uint64
	Sessions, Timers, OutboxBytes int64
	Connections, Readers          int64

	Commits, Fsyncs, Hooks, Queries, Snapshots Times
	SnapshotFailures                           uint64

	// SinceImageBytes is the log after the newest image, which a restart would replay.
	ImageBytes, SinceImageBytes, LogBytes int64
	// FreeBytes is negative if the file system does not say.
	FreeBytes, MinFreeBytes int64
	LowOnSpace              bool
	// CertificateExpires is zero without TLS.
	CertificateExpires time.Time
}

// Member is what a node tells another of itself. The Role of one that does not answer is Unreachable.
type Member struct {
	lockstep.MemberStatus
	Lag time.Duration `json:"lag"`
	// Page is the URL of its status page, if it has one.
	Page string `json:"page,omitempty"`
	// Sessions is nil unless it leads.
	Sessions *Sessions `json:"-"`
}

// Image is one that a node keeps.
type Image struct {
	Position lockstep.Position
	Bytes    int64
	Digest   string
	// Stored is zero if the file cannot be found.
	Stored time.Time
}
