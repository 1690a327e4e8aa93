package ledger

import (
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// The timers of a fixture.
const (
	// FiredTimer fired before the fixture was stored.
	FiredTimer = 1
	// OverdueTimer was pending, and came due a day later.
	OverdueTimer = 2
	// DistantTimer is pending for two hundred years.
	DistantTimer = 3
)

// LateMessage is sent once in a fixture, after the last image. Members have reported on its output.
const LateMessage = "add 1000"

// Record is what a release read of a cluster or a backup of its own, as it stored them.
type Record struct {
	Cluster    string
	Contents   Contents
	Quarantine []cluster.Poison
	// Cursor is the end of the stream Totals.
	Cursor  client.Cursor
	Gateway Gateway
	Replays []Replay
}

// Gateway is a named session with manual acks, which was left open.
type Gateway struct {
	Name        string
	ID          client.SessionID
	Incarnation client.Incarnation
	Applied     uint64
	Unacked     []client.Reply
}

// Replay is the release's replay of a directory or a backup, at a Path within the fixture.
type Replay struct {
	Path                    string
	From, To, Checked, Last client.Position
	Images                  []client.Position
	State                   State
}
