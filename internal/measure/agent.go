package measure

import (
	"sync/atomic"
	"time"
)

// Agent implements control.Meter, and so holds the clock that the agent must not have.
type Agent struct {
	Hooks, Queries, Snapshots  Histogram
	Messages, SnapshotFailures atomic.Uint64
	// LastSnapshotFailure is nil until there is one. SnapshotsFail says that no attempt has succeeded since.
	LastSnapshotFailure atomic.Pointer[Failure]
	SnapshotsFail       atomic.Bool

	begun time.Time // the agent's
}

// Failure is an error, and when it happened.
type Failure struct {
	At  time.Time
	Err error
}

// Begin starts the time that the next of the other methods ends.
func (a *Agent) Begin() { a.begun = time.Now() }

// EndEntry follows the last hook of an entry.
func (a *Agent) EndEntry(messages uint64) {
	a.Hooks.Since(a.begun)
	a.Messages.Add(messages)
}

// EndQuery follows OnQuery.
func (a *Agent) EndQuery() { a.Queries.Since(a.begun) }

// EndSnapshot follows an attempt to write an image.
func (a *Agent) EndSnapshot(err error) {
	a.Snapshots.Since(a.begun)
	if err != nil {
		a.SnapshotFailures.Add(1)
		a.LastSnapshotFailure.Store(&Failure{At: time.Now(), Err: err})
	}
	a.SnapshotsFail.Store(err != nil)
}
