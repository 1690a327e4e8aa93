package status

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/timeline"
)

// lookInterval is how often a member looks at itself for its timeline.
const lookInterval = 250 * time.Millisecond

// Witness records what the log does not date: this member's troubles, and changes of members.
type Witness struct {
	Reporter *Reporter
	Timeline *timeline.Recorder
	// LogEnd is where the log ended at the start. A change of members up to there is a replay.
	LogEnd lockstep.Position

	// These are as of the last look.
	membership     members.Membership
	problem        string
	archiveProblem string
	suspendedFor   string
	failure        *measure.Failure
}

// Run returns when the context ends.
func (w *Witness) Run(ctx context.Context) {
	looks := time.NewTicker(lookInterval)
	defer looks.Stop()
	defer w.noteSnapshot() // that of a shutdown
	w.membership, _ = w.Reporter.Membership()
	for ctx.Err() == nil {
		w.readClock()
		membership, changed := w.Reporter.Membership()
		w.noteMembers(membership)
		w.noteSnapshot()
		if status := w.Reporter.Status(); w.Reporter.Serving() {
			w.noteTroubles(status)
			w.noteSuspension(status)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-looks.C:
		}
	}
}

func (w *Witness) readClock() {
	var now int64
	var known bool
	w.Reporter.Clock.Read(func(c *core.Clock) { now, known = c.Now() })
	if known {
		w.Timeline.SetClusterTime(time.Unix(0, now))
	}
}

func (w *Witness) record(kind timeline.Kind, text string) {
	w.Timeline.Record(timeline.Event{Key: timeline.Key{Kind: kind, Member: w.Reporter.Self}, Time: time.Now(), Text: text})
}

func (w *Witness) noteSnapshot() {
	self, failure := w.Reporter.Self, w.Reporter.Agent.LastSnapshotFailure.Load()
	if failure != w.failure {
		w.failure = failure
		w.Timeline.Record(timeline.Event{
			Key: timeline.Key{Kind: timeline.SnapshotFailed, Member: self}, Time: failure.At,
			Text: fmt.Sprintf("Member %d failed to take a snapshot", self), Details: failure.Err.Error(),
		})
	}
}

func (w *Witness) noteTroubles(s lockstep.MemberStatus) {
	note := func(last *string, problem, recovery string) {
		switch problem {
		case *last:
		case "":
			w.record(timeline.Recovered, fmt.Sprintf("Member %d %s", s.ID, recovery))
		default:
			w.record(timeline.Unwell, fmt.Sprintf("Member %d %s", s.ID, problem))
		}
		*last = problem
	}
	note(&w.problem, s.Problem, "is well again")
	if s.Archive != nil {
		note(&w.archiveProblem, s.Archive.Problem, "finds the archive up to date again")
	}
}

// noteSuspension is for those that are not in the log, which only the leader knows of.
func (w *Witness) noteSuspension(s lockstep.MemberStatus) {
	reason := s.SuspendedFor
	if s.Role != lockstep.Leader || !s.Suspended || w.Reporter.observed().Progress.Suspended {
		reason = ""
	}
	if reason != "" && w.suspendedFor == "" {
		w.record(timeline.Suspended, "The cluster was suspended, since "+reason)
	} else if s.Role == lockstep.Leader && !s.Suspended && w.suspendedFor != "" {
		w.record(timeline.Resumed, "The cluster was resumed")
	} else if s.Role != lockstep.Leader && w.suspendedFor != "" {
		w.record(timeline.Resumed, fmt.Sprintf("Member %d no longer leads, which ends the suspension that it began", s.ID))
	}
	w.suspendedFor = reason
}

// noteMembers dates a change only if this member has seen it as it happened, since Raft's entries have no time. Every
// such member gives it the same key, and the earliest time counts.
func (w *Witness) noteMembers(now members.Membership) {
	before := w.membership
	w.membership = now
	if caughtUp, _ := w.Reporter.lag(); now.Changed == before.Changed || now.Changed <= w.LogEnd || !caughtUp {
		return
	}
	// Raft never takes an id back, so a replica takes each step once.
	record := func(r ids.Replica, step members.Step, what string) {
		key := timeline.Key{Kind: timeline.MembersChanged, Member: r.Member(), ID: uint64(r)&^uint64(ids.MaxMember) | uint64(step)}
		w.Timeline.Record(timeline.Event{Key: key, Time: time.Now(), Text: fmt.Sprintf("Member %d %s", r.Member(), what)})
	}
	for _, r := range slices.Sorted(maps.Keys(now.Removed)) {
		switch replica, _ := now.Of(r.Member()); {
		case before.Removed[r]:
		case !r.IsInvitation():
			record(r, members.Remove, "was removed")
		case replica == 0:
			record(r, members.Remove, "is no longer invited")
		}
	}
	for _, r := range slices.Sorted(maps.Keys(now.Votes)) {
		switch replica, _ := now.Of(r.Member()); {
		case before.Has(r):
		case !r.IsInvitation():
			record(r, members.AddNonVoter, "joined, as a non-voter")
		case r.Replaces(replica):
			record(r, members.AddNonVoter, "is to be replaced, and a new node was invited")
		default:
			record(r, members.AddNonVoter, "was invited")
		}
		if now.Votes[r] && !before.Votes[r] {
			record(r, members.Promote, "became a voter")
		}
	}
}
