package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/image"
)

// records is what a replay is compared with: the digests that a majority has confirmed or, where the log has
// none, those that the tally of the members' reports accepts.
type records struct {
	// confirmed is the batches' records, and outputs the reports of a log of version 1. Each is in order of position.
	confirmed []confirm.Digests
	outputs   []batch.Report
	images    map[lockstep.Position]uint64
	warnings  []string
}

// ballots has each member's first report on each check. A later one may come from another build.
type ballots map[batch.Check][]batch.Report

func (b ballots) cast(report batch.Report) {
	s := report.Check
	if !slices.ContainsFunc(b[s], func(r batch.Report) bool { return r.Member == report.Member }) {
		b[s] = append(b[s], report)
	}
}

// readRecords looks at the whole log first, since a member that lags may report long after the position. A report
// speaks of what was committed, so it counts even if its own entry is not.
func readRecords(ctx context.Context, dir *datadir.View, from, last lockstep.Position) (*records, error) {
	cast, images := ballots{}, map[lockstep.Position]uint64{}
	var confirmed []confirm.Digests
	var b batch.Batch
	for position := from + 1; position <= last; position++ {
		entry, err := dir.Read(position)
		if position > dir.Last && errors.Is(err, archive.ErrDamaged) {
			break
		} else if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if batch.IsReport(entry.Data) {
			report, err := batch.DecodeReport(entry.Data)
			if err != nil {
				return nil, fmt.Errorf("log entry %d: %w", position, err)
			}
			cast.cast(report)
		} else if b.Decode(entry.Data) == nil && b.Term == entry.Term { // the agent complains of one that it cannot read
			if output := b.Confirmed.Output; len(output.Values) > 0 {
				confirmed = append(confirmed, confirm.Digests{Last: output.Last, Values: slices.Clone(output.Values)})
			}
			if image := b.Confirmed.Image; image.Position != 0 {
				images[image.Position] = image.Digest
			}
		}
	}
	// The directory's own images count as its member's reports. After a shutdown, nothing else covers the last entries.
	for _, held := range dir.Images.List() {
		if dir.Archived && (held.Position < from || held.Position > last) {
			continue
		}
		cast.cast(batch.Report{Member: dir.Identity.Member, Check: batch.Check{Position: held.Position, Image: true}, Digest: held.ShortDigest()})
		if h, ok := readHeader(dir, held.Position); ok {
			cast.cast(batch.Report{Member: dir.Identity.Member, Check: batch.Check{Position: held.Position}, Digest: h.Digest})
		}
	}
	r := cast.count(dir.Voters)
	r.confirmed = append(confirmed, dir.Confirmed)
	slices.SortStableFunc(r.confirmed, func(a, b confirm.Digests) int { return cmp.Compare(a.First(), b.First()) })
	for _, position := range slices.Sorted(maps.Keys(images)) {
		if own, held := r.images[position]; held && own != images[position] {
			r.warnings = append(r.warnings, fmt.Sprintf("member %d is outvoted on the %v", dir.Identity.Member, batch.Check{Position: position, Image: true}))
		}
		r.images[position] = images[position]
	}
	return r, nil
}

func readHeader(dir *datadir.View, position lockstep.Position) (image.Header, bool) {
	file, err := dir.Images.Open(position)
	if err != nil {
		return image.Header{}, false
	}
	defer file.Close()
	in, err := image.NewReader(file)
	if err != nil {
		return image.Header{}, false
	}
	return in.Header, in.Header.Cluster == dir.Cluster() && in.Header.Position == position
}

// count goes through the checks in order.
func (b ballots) count(members int) *records {
	t := tally{members: members, accepted: map[batch.Check]batch.Report{}, outvoted: map[reporter]bool{}, unconfirmed: map[lockstep.MemberID][]batch.Check{}}
	checks := slices.SortedFunc(maps.Keys(b), compareChecks)
	for _, check := range checks {
		t.decide(check, b[check])
	}
	r := &records{images: map[lockstep.Position]uint64{}, warnings: t.warnings}
	for _, check := range checks {
		if report, ok := t.accepted[check]; ok && check.Image {
			r.images[check.Position] = report.Digest
		} else if ok {
			r.outputs = append(r.outputs, report)
		}
	}
	return r
}

// tally lets a majority of the members decide or, if too few have reported, a majority of those who have. So that
// a member which has diverged does not make the record wherever it happened to report alone, its reports are ignored from
// the last check at which a majority agreed with it until the next.
type tally struct {
	members  int
	accepted map[batch.Check]batch.Report
	outvoted map[reporter]bool
	// unconfirmed is the checks that were accepted on a member's report since a majority last agreed with it.
	unconfirmed map[lockstep.MemberID][]batch.Check
	warnings    []string
}

// reporter is one member, in its reports on either output or images.
type reporter struct {
	member lockstep.MemberID
	image  bool
}

func (t *tally) decide(check batch.Check, reports []batch.Report) {
	winner, confirmed := majority(reports, t.members)
	found := confirmed
	if !confirmed {
		reports = slices.DeleteFunc(reports, func(r batch.Report) bool {
			return t.outvoted[reporter{r.Member, check.Image}] || t.outvoted[reporter{r.Member, false}]
		})
		winner, found = majority(reports, len(reports))
		if !found && len(reports) > 0 {
			t.warnings = append(t.warnings, fmt.Sprintf("the members differ in their %v, and no majority agrees, so that has no record", check))
		}
	}
	if found {
		t.accepted[check] = winner
	}
	for _, r := range reports {
		who, agrees := reporter{r.Member, check.Image}, found && r.Digest == winner.Digest
		switch {
		case agrees && !confirmed:
			t.unconfirmed[r.Member] = append(t.unconfirmed[r.Member], check)
			continue
		case !agrees:
			for _, earlier := range t.unconfirmed[r.Member] {
				delete(t.accepted, earlier)
			}
			if found && !t.outvoted[who] {
				t.warnings = append(t.warnings, fmt.Sprintf("member %d is outvoted on the %v", r.Member, check))
			}
		}
		t.outvoted[who], t.unconfirmed[r.Member] = !agrees, nil
	}
}

func compareChecks(a, b batch.Check) int {
	if a.Position != b.Position || a.Image == b.Image {
		return cmp.Compare(a.Position, b.Position)
	} else if a.Image {
		return 1
	}
	return -1
}

// majority returns, of the reports on which more than half of so many agree, the one with the longest trail.
func majority(reports []batch.Report, of int) (batch.Report, bool) {
	for _, candidate := range reports {
		agreed := slices.DeleteFunc(slices.Clone(reports), func(r batch.Report) bool { return r.Digest != candidate.Digest })
		if len(agreed) > of/2 {
			return slices.MaxFunc(agreed, func(a, b batch.Report) int { return cmp.Compare(len(a.Trail), len(b.Trail)) }), true
		}
	}
	return batch.Report{}, false
}

// check compares the running digest after an entry with the record, if there is one. Positions must ascend.
func (r *records) check(position lockstep.Position, digest uint64) (recorded, same bool) {
	for len(r.confirmed) > 0 && r.confirmed[0].Last < position {
		r.confirmed = r.confirmed[1:]
	}
	if len(r.confirmed) > 0 {
		if confirmed, found := r.confirmed[0].At(position); found {
			return true, confirmed == digest
		}
	}
	for len(r.outputs) > 0 && r.outputs[0].Position < position {
		r.outputs = r.outputs[1:]
	}
	// An image's header has no trail, and may lie within that of a later report.
	for _, report := range r.outputs[:min(len(r.outputs), lookAhead)] {
		if back := report.Position - position; back == 0 {
			return true, report.Digest == digest
		} else if back < lockstep.Position(len(report.Trail)) {
			return true, report.Trail[len(report.Trail)-1-int(back)] == uint32(digest)
		}
	}
	return false, false
}

// lookAhead is how many of the next records may have a position in their trail.
const lookAhead = 8
