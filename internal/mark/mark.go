// Package mark keeps the file in which a node says who it is, that it is alive, and what last went wrong.
//
// The file is three slots of 32 KiB. A slot is "LSMARK", a version (2 bytes), a CRC-32C of the rest (4), a
// sequence number (8), a length (4) and that much JSON, with integers little-endian. The valid slot with the highest
// number counts. A write goes to a slot that is neither the last one written nor the last one synced, so heartbeats
// need no sync, and neither a reader, a kill nor a power cut finds a torn one with nothing behind it.
//
// Nothing depends on the file. If it is damaged or missing, a node starts a new one.
package mark

import (
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Name is the file's, in a data directory.
const Name = "mark"

// Heartbeat is how often a running node writes its mark.
const Heartbeat = time.Second

// State is what has become of a node's latest run.
type State string

// The states. A node writes the first four, and Read finds the others.
const (
	Starting State = "starting"
	Running  State = "running"
	Stopped  State = "stopped"
	Failed   State = "failed"
	// Crashed is a run that ended without recording its end.
	Crashed State = "crashed"
	// Silent is one whose process is there, and no longer writes heartbeats.
	Silent State = "silent"
)

func (s State) underWay() bool { return s == Starting || s == Running }

// Mark describes a node's latest run, with the troubles of earlier ones too.
type Mark struct {
	State State `json:"state"`
	// These are zero if no start has got as far as reading them.
	Cluster     string          `json:"cluster"`
	Incarnation ids.Incarnation `json:"incarnation"`
	Member      ids.Member      `json:"member"`

	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Build names the program, and its version if it has one.
	Build     string    `json:"build"`
	Started   time.Time `json:"started"`
	Heartbeat time.Time `json:"heartbeat"`
	Page      string    `json:"page,omitempty"`

	// These are as of the heartbeat. The role is empty until the node has opened its files.
	Address         string       `json:"address"`
	Role            wire.Role    `json:"role"`
	Ready           bool         `json:"ready"`
	Term            ids.Term     `json:"term"`
	CommitPosition  ids.Position `json:"commit_position"`
	AppliedPosition ids.Position `json:"applied_position"`

	// Both are newest first. They are kept apart so that no flood of warnings pushes out an error.
	Errors   []Trouble `json:"errors"`
	Warnings []Trouble `json:"warnings"`
}

// Trouble is something that went wrong Count times, from First to Last.
type Trouble struct {
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	Count int       `json:"count"`
	Text  string    `json:"text"`
}

const (
	maxErrors, maxErrorBytes     = 5, 4 << 10
	maxWarnings, maxWarningBytes = 10, 512
)

// AddError counts a repeated error once, so that a node which fails at each start does not push out the first cause.
func (m *Mark) AddError(at time.Time, text string) {
	m.Errors = add(m.Errors, at, Clip(text, maxErrorBytes), maxErrors)
}

// AddWarning does the same for a warning.
func (m *Mark) AddWarning(at time.Time, text string) {
	m.Warnings = add(m.Warnings, at, Clip(text, maxWarningBytes), maxWarnings)
}

// add leaves its argument unchanged, since a copy of the mark may be on its way to the disk.
func add(troubles []Trouble, at time.Time, text string, limit int) []Trouble {
	added := []Trouble{{First: at.UTC(), Last: at.UTC(), Count: 1, Text: text}}
	for _, old := range troubles {
		if withoutStack(old.Text) == withoutStack(text) {
			added[0].First, added[0].Count = old.First, old.Count+1
		} else {
			added = append(added, old)
		}
	}
	return slices.Clip(added[:min(len(added), limit)])
}

// withoutStack leaves out a stack, whose addresses differ each time.
func withoutStack(text string) string {
	line, _, _ := strings.Cut(text, "\ngoroutine ")
	return line
}
