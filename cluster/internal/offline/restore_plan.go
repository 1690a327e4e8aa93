package offline

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// restorePlan is what the directories need besides the report.
type restorePlan struct {
	// term is no lower than any in the source.
	term lockstep.Term
	// shared is the last entry that the parent is sure to have had too. Its clients may hold other events of later ones.
	shared lockstep.Position
	// The events that are kept are those through the entry published: of each stream, up to its number in heads.
	published lockstep.Position
	heads     map[string]uint64
}

// imageState is what a plan needs of an image. The zero value is the state before the first entry.
type imageState struct {
	control.Progress
	heads map[string]uint64
}

// survey reads the whole source, and decides what is kept.
func (r *restorer) survey(in *backup.Reader) error {
	images := []imageState{{}}
	err := in.Images(func(image lockstep.BackupImage, content io.Reader) error {
		agent, err := datadir.LoadAgent(content)
		if err != nil {
			return fmt.Errorf("its image at position %d: %w", image.Position, err)
		} else if h := agent.Header; h.Position != image.Position || h.Cluster != (ids.Cluster{Name: in.Cluster, Incarnation: in.Incarnation}) {
			return fmt.Errorf("its image at position %d is another cluster's, or of another position", image.Position)
		}
		images = append(images, imageState{agent.Progress, agent.Heads})
		return nil
	})
	if err != nil {
		return err
	}
	if err := r.surveyEntries(in, newestThrough(images, in.From)); err != nil {
		return err
	}
	base := newestThrough(images, r.report.Position)
	cut := streamCut{last: r.report.Position, whole: in.Published <= r.report.Position, base: base.heads, heads: map[string]uint64{}}
	if r.report.Source, err = in.Finish(&cut); err != nil {
		return err
	}
	if r.events != nil {
		r.plan.published, r.plan.heads, r.events.base, r.report.Source.Streams = base.Applied, base.heads, base, len(base.heads)
		r.report.Source.Events, err = r.events.copyTo(noSink{})
		return err
	}
	r.plan.published, r.plan.heads = min(in.Published, cut.last), cut.heads
	cut.endStream()
	if cut.doubtful {
		r.plan.published, r.plan.heads = base.Applied, base.heads
	}
	if in.Published < base.Applied {
		r.warnOfGaps(base)
	}
	return nil
}

// warnOfGaps is for streams that end before the image from which the nodes start. No replay makes those events.
func (r *restorer) warnOfGaps(base imageState) {
	var missing uint64
	for name, last := range base.heads {
		missing += last - min(last, r.plan.heads[name])
	}
	if missing > 0 {
		r.report.Warnings = append(r.report.Warnings, fmt.Sprintf("the member's streams lack %d events from before its image at position %d; "+
			"they count as trimmed", missing, base.Applied))
	}
}

func newestThrough(images []imageState, position lockstep.Position) (newest imageState) {
	for _, image := range images {
		if image.Applied <= position {
			newest = image
		}
	}
	return newest
}

// surveyEntries follows the fence as the agent will, since a batch that is skipped moves no time and holds no message.
func (r *restorer) surveyEntries(in *backup.Reader, start imageState) error {
	o, report := r.options, &r.report
	isLate := func(nanos int64) bool { return !o.Until.IsZero() && time.Unix(0, nanos).After(o.Until) }
	last, now, fence := cmp.Or(o.To, in.Last), start.Time, batch.Fence{Term: start.Term, Next: start.NextBatch}
	if last < in.From || last > in.Last {
		return fmt.Errorf("it reaches from position %d to %d, and %d is asked for", max(in.From, 1), in.Last, last)
	} else if in.From > 0 && isLate(now) {
		return fmt.Errorf("it reaches back only to %s, at position %d", time.Unix(0, now).UTC().Format(time.RFC3339Nano), in.From)
	}
	report.Suspended, r.plan.term = start.Suspended, max(in.Term, fence.Term, 1)
	line := newLineage(in, start)
	var b batch.Batch
	for position := in.From + 1; position <= in.Last; position++ {
		entry, err := in.Entry()
		if err != nil {
			return err
		}
		r.plan.term = max(r.plan.term, entry.Term)
		if isBatch, err := decodeEntry(entry.Data, &b); err != nil {
			return fmt.Errorf("entry %d cannot be decoded; was it written by a newer build? %w", position, err)
		} else if !isBatch || !fence.Admit(entry.Term, &b) {
			continue
		}
		if position <= last && isLate(b.Time) {
			last = position - 1
			if now == 0 {
				return fmt.Errorf("its cluster began later, at %s", time.Unix(0, b.Time).UTC().Format(time.RFC3339Nano))
			}
		}
		line.follow(b.Leadership, position <= last)
		if position > last {
			report.Dropped += countMessages(&b)
			continue
		} else if position > in.Committed {
			report.Uncertain += countMessages(&b)
		}
		now = max(now, b.Time)
		report.Suspended = b.Action.Action == schema.ActionSuspend || (report.Suspended && b.Action.Action != schema.ActionResume)
	}
	// Entry 1 is Raft's own in every log, and 0 would stand for a directory that was not restored.
	r.plan.shared = max(line.bound(min(last, in.Committed)), 1)
	report.Position = last
	if now != 0 {
		report.Time = time.Unix(0, now).UTC()
	}
	return nil
}

// lineage finds out whether the source is itself a restore whose history had not begun by the last entry kept.
// The two then have one parent, and this one can have no more of it than that one had.
type lineage struct {
	// formatted is the cluster id in the last term kept, or 0 if that is an unknown, earlier one.
	formatted lockstep.Incarnation
	// next and inherited are those of the first term that is dropped, or else the source's own.
	next      lockstep.Incarnation
	inherited lockstep.Position
	dropped   bool
}

func newLineage(in *backup.Reader, start imageState) *lineage {
	l := &lineage{next: in.Incarnation, inherited: in.Inherited}
	if start.History.Incarnation != 0 {
		l.formatted = in.Incarnation
	}
	return l
}

func (l *lineage) follow(opening *batch.NewLeadershipTerm, kept bool) {
	switch {
	case opening == nil || l.dropped:
	case kept:
		l.formatted = opening.Incarnation
	default:
		l.next, l.inherited, l.dropped = opening.Incarnation, opening.Inherited, true
	}
}

func (l *lineage) bound(shared lockstep.Position) lockstep.Position {
	if l.next == l.formatted || l.inherited == 0 {
		return shared
	}
	return min(shared, l.inherited)
}

func decodeEntry(entry []byte, into *batch.Batch) (isBatch bool, err error) {
	switch {
	case len(entry) == 0:
		return false, nil
	case batch.IsReport(entry):
		_, err := batch.DecodeReport(entry)
		return false, err
	}
	return true, into.Decode(entry)
}

func countMessages(b *batch.Batch) (count uint64) {
	for _, in := range b.Runs {
		count += uint64(in.Messages.Count)
	}
	return count
}

// streamCut finds where each stream stood after the last entry that is kept. Stored events are kept if they can be,
// since another build might publish others. But if a stream lacks its events around that entry, its number
// there is doubtful, and the nodes must publish all since the image again.
type streamCut struct {
	last lockstep.Position
	// whole is set if no event is beyond last.
	whole       bool
	base, heads map[string]uint64
	doubtful    bool

	// The present stream stood between these two numbers.
	name      string
	low, high uint64
}

func (c *streamCut) Stream(e stream.Extent) error {
	c.endStream()
	c.name, c.low, c.high = e.Name, c.base[e.Name], e.Last
	if c.whole {
		c.low = e.Last
	}
	return nil
}

func (c *streamCut) Chunk(chunk []byte) error {
	if events := stream.Peek(chunk); events.Entry <= c.last {
		c.low = max(c.low, events.Last())
	} else {
		c.high = min(c.high, events.Events.First-1)
	}
	return nil
}

func (c *streamCut) endStream() {
	c.heads[c.name], c.doubtful = c.low, c.doubtful || c.low != c.high
}
