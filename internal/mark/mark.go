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

	"github.com/lockstep-rsm/lockstep"
)

// Name is the file's, in a data directory.
const Name = "mark"

// Heartbeat is how often a running node writes its mark.
const Heartbeat = time.Second

func underWay(s lockstep.RunState) bool { return s == lockstep.RunStarting || s == lockstep.RunRunning }

const (
	maxErrors, maxErrorBytes     = 5, 4 << 10
	maxWarnings, maxWarningBytes = 10, 512
)

// AddError counts a repeated error once, so that a node which fails at each start does not push out the first cause.
func AddError(m *lockstep.Mark, at time.Time, text string) {
	m.Errors = add(m.Errors, at, Clip(text, maxErrorBytes), maxErrors)
}

// AddWarning does the same for a warning.
func AddWarning(m *lockstep.Mark, at time.Time, text string) {
	m.Warnings = add(m.Warnings, at, Clip(text, maxWarningBytes), maxWarnings)
}

// add leaves its argument unchanged, since a copy of the mark may be on its way to the disk.
func add(troubles []lockstep.Trouble, at time.Time, text string, limit int) []lockstep.Trouble {
	added := []lockstep.Trouble{{First: at.UTC(), Last: at.UTC(), Count: 1, Text: text}}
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
