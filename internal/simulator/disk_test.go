package simulator

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/log"
)

// entry is one of Raft's log. It never changes, so logs and messages share it.
type entry struct {
	control.Entry
	// end is the size of the log through this entry.
	end int64
}

type storedImage struct {
	position lockstep.Position
	bytes    []byte
}

// disk is a member's files. It is the core's Storage, and the agent's LogReader and ImageStore.
type disk struct {
	term lockstep.Term
	vote lockstep.MemberID
	// entries start at position 1. Those through trimmed are gone for the member, and stay only for the checks.
	entries []entry
	trimmed lockstep.Position
	// commit is how far the agent may read. A start goes by storedCommit, which is written only along with entries.
	commit, storedCommit lockstep.Position
	// images are in the order of their positions.
	images []storedImage

	votes   confirm.Report
	note    *members.AcksNote
	record  members.Record
	history members.History
}

func (d *disk) last() lockstep.Position { return lockstep.Position(len(d.entries)) }

// at returns the zero entry for position 0.
func (d *disk) at(position lockstep.Position) entry {
	if position == 0 {
		return entry{}
	}
	return d.entries[position-1]
}

func (d *disk) has(position lockstep.Position, term lockstep.Term) bool {
	return position <= d.last() && d.at(position).Term == term
}

func (d *disk) end() log.End { return log.End{Offset: int64(d.last())} }

// truncate leaves the memory of the lost entries alone, since messages may still hold it.
func (d *disk) truncate(last lockstep.Position) { d.entries = slices.Clip(d.entries[:last]) }

func (d *disk) CommitPosition() lockstep.Position { return d.commit }

func (*disk) Committed() <-chan struct{} { return nil }

func (d *disk) Read(position lockstep.Position) (control.Entry, bool, error) {
	return d.at(position).Entry, position > d.trimmed, nil
}

func (d *disk) LogBytes(after, through lockstep.Position) int64 {
	after, through = max(after, d.trimmed), min(through, d.last())
	if after >= through {
		return 0
	}
	return d.at(through).end - d.at(after).end
}

func (d *disk) LastProposal(through lockstep.Position) lockstep.Position {
	for position := min(through, d.last()); position > d.trimmed; position-- {
		if len(d.at(position).Data) > 0 {
			return position
		}
	}
	return 0
}

// lastRecord is consensus.LastRecord.
func (d *disk) lastRecord(after lockstep.Position) confirm.Digests {
	for position := d.last(); position > after; position-- {
		var b batch.Batch
		if e := d.at(position); b.Decode(e.Data) == nil && b.Term == e.Term && len(b.Confirmed.Output.Values) > 0 {
			return b.Confirmed.Output
		}
	}
	return confirm.Digests{}
}

func (d *disk) IsOverruled(term lockstep.Term, position lockstep.Position) bool {
	_, overruled := d.history.Overrules(members.Point{Term: term, Position: position})
	return overruled
}

func (*disk) AcceptedLoss() (lockstep.Term, lockstep.Position) { return 0, 0 }

// newestImage is zero if there is none.
func (d *disk) newestImage() storedImage {
	if len(d.images) == 0 {
		return storedImage{}
	}
	return d.images[len(d.images)-1]
}

func (d *disk) NewestImage() (lockstep.Position, int64) {
	image := d.newestImage()
	return image.position, int64(len(image.bytes))
}

func (d *disk) image(position lockstep.Position) (storedImage, bool) {
	i := slices.IndexFunc(d.images, func(image storedImage) bool { return image.position == position })
	if i < 0 {
		return storedImage{}, false
	}
	return d.images[i], true
}

func (d *disk) ImageDigest(position lockstep.Position) (uint64, bool) {
	image, found := d.image(position)
	return uint64(crc32.ChecksumIEEE(image.bytes)), found
}

func (d *disk) addImage(image storedImage) {
	d.images = slices.DeleteFunc(d.images, func(old storedImage) bool { return old.position == image.position })
	d.images = append(d.images, image)
	slices.SortFunc(d.images, func(a, b storedImage) int { return int(a.position) - int(b.position) })
}

func (d *disk) Save(position lockstep.Position, write func(io.Writer) error) error {
	var content bytes.Buffer
	err := write(&content)
	if err == nil {
		d.addImage(storedImage{position, content.Bytes()})
	}
	return err
}

func (d *disk) Open(position lockstep.Position) (io.ReadCloser, error) {
	image, found := d.image(position)
	if !found {
		return nil, fmt.Errorf("there is no image at position %d", position)
	}
	return io.NopCloser(bytes.NewReader(image.bytes)), nil
}

// copyOf returns a report that shares no memory with the tally.
func copyOf(r confirm.Report) confirm.Report {
	r.Votes.Values = slices.Clone(r.Votes.Values)
	return r
}
