// Package timeline keeps what has happened to a cluster, in a form that every member can hold alike.
//
// A timeline is a bounded set of events. Each event has a key that is the same whoever records it, and however often.
// So members can merge their timelines in any order, and a replay adds nothing that is already there. None of it is
// replicated state, and nothing depends on it.
package timeline

import (
	"cmp"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// Kind is what sort of thing happened. Each kind has its own bound, so a flood of one pushes out no other.
type Kind string

// The kinds. They are stored, so their values stay.
const (
	// From the log.
	Elected   Kind = "elected"
	Suspended Kind = "suspended"
	Resumed   Kind = "resumed"
	ShutDown  Kind = "shut-down"
	Activated Kind = "activated"

	// From the log too. All of one kind within a second are one event.
	SessionExpired   Kind = "session-expired"
	SessionTooSlow   Kind = "session-too-slow"
	SessionTakenOver Kind = "session-taken-over"
	SessionClosed    Kind = "session-closed"

	// What a member says of itself.
	Started        Kind = "started"
	Stopped        Kind = "stopped"
	Failed         Kind = "failed"
	Crashed        Kind = "crashed"
	Unwell         Kind = "unwell"
	Recovered      Kind = "recovered"
	SnapshotFailed Kind = "snapshot-failed"

	// What a member sees of the others.
	Lost           Kind = "lost"
	Found          Kind = "found"
	MembersChanged Kind = "members-changed"
)

// Key identifies an event.
type Key struct {
	Kind Kind `json:"kind"`
	// Member is whom it is about, and Witness who saw it, where either matters.
	Member  lockstep.MemberID `json:"member,omitempty"`
	Witness lockstep.MemberID `json:"witness,omitempty"`
	// ID tells apart events that agree in the rest.
	ID uint64 `json:"id"`
}

// Event is one thing that happened. Its texts may hold anything that a user has said.
type Event struct {
	Key
	// Time is cluster time, unless the event is Provisional: dated by the clock of a member that did not know cluster time.
	Time        time.Time `json:"time"`
	Provisional bool      `json:"provisional,omitempty"`
	// Text is the event in words. It is empty where the kind says it all.
	Text    string `json:"text,omitempty"`
	Details string `json:"details,omitempty"`
	// Count is the number of sessions, of which Details names the first few.
	Count int `json:"count,omitempty"`
}

// improves reports whether e is a better account than another of the same key: fuller, better dated, or earlier.
func (e Event) improves(other Event) bool {
	switch {
	case e.Count != other.Count:
		return e.Count > other.Count
	case e.Provisional != other.Provisional:
		return other.Provisional
	}
	return e.Time.Before(other.Time)
}

// byTime is a total order, so that all members list and drop events alike.
func byTime(a, b Event) int {
	return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Member, b.Member), cmp.Compare(a.Witness, b.Witness), cmp.Compare(a.ID, b.ID))
}
