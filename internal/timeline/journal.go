package timeline

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// namedSessions is how many of one event's sessions are named.
const namedSessions = 3

// Journal puts what the log says on a timeline, at the log's own times, so a replay gives the same events again. Only
// the agent calls it, and it gives nothing back. A nil Journal records nothing.
type Journal struct {
	timeline *Timeline
	// latest is the last event of each kind about sessions. It is counted here, since the timeline may already have
	// the same sessions from another member.
	latest map[Kind]Event
}

// NewJournal is for one agent.
func NewJournal(t *Timeline) *Journal { return &Journal{timeline: t, latest: map[Kind]Event{}} }

// Batch records the election or the action in a batch that has passed the fence, at a cluster time in nanoseconds.
func (j *Journal) Batch(at int64, b *batch.Batch) {
	if j == nil || (b.Leadership == nil && b.Action.Action == schema.ActionNone) {
		return
	}
	// Terms begin again in a cluster that is formatted again, and batches may share a time.
	e := Event{Key: Key{ID: uint64(at) + uint64(b.Term)<<40 + b.Number}, Time: time.Unix(0, at)}
	switch action := b.Action.Action; {
	case b.Leadership != nil:
		e.Kind, e.Text = Elected, fmt.Sprintf("Member %d was elected leader, for term %d", b.Leadership.Leader, b.Term)
	case action == schema.ActionSuspend && b.Action.Dispute.Position != 0:
		e.Kind, e.Text = Suspended, fmt.Sprintf("The cluster suspended itself, since the replicas differ at position %d", b.Action.Dispute.Position)
	case action == schema.ActionSuspend:
		e.Kind, e.Text = Suspended, "An operator suspended the cluster"
	case action == schema.ActionResume:
		e.Kind, e.Text = Resumed, "The cluster was resumed"
	case action == schema.ActionShutdown:
		e.Kind, e.Text = ShutDown, "An operator shut the cluster down"
	case action == schema.ActionActivate:
		e.ID = uint64(b.Action.AppVersion) // to activate it again does nothing
		e.Kind, e.Text = Activated, fmt.Sprintf("Application version %d was activated", b.Action.AppVersion)
	default:
		return
	}
	j.timeline.Add(e)
}

// Session records what has happened to one session, at a cluster time in nanoseconds. The details say which it is.
func (j *Journal) Session(kind Kind, at int64, details string) {
	if j == nil {
		return
	}
	e, key := j.latest[kind], Key{Kind: kind, ID: uint64(at / int64(time.Second))}
	switch {
	case e.Key != key:
		e = Event{Key: key, Time: time.Unix(0, at), Details: details}
	case e.Count < namedSessions:
		e.Details += "; " + details
	}
	e.Count++
	j.latest[kind] = e
	j.timeline.Add(e)
}
