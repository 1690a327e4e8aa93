package consensus

import (
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// keptChecks is how many checks wait for their reports. A member that is later than that still judges itself.
const keptChecks = 128

// audit compares this replica's digests with the members' reports. It has no goroutine, clock or I/O.
//
// Only live reports count against it: those that have reached this process in a term whose leader it has
// seen. Earlier ones may be from another build, which every member has since replaced.
type audit struct {
	member ids.Member
	// voters are those of the moment. No other report counts, not even this replica's own.
	voters []ids.Member
	checks []*tally
	// agreed is the latest position at which a majority had this replica's output, and at which it had its image.
	agreedOutput, agreedImage ids.Position
	// dispute is the earliest check since then at which replicas differ and none has a majority.
	dispute *tally
}

// tally is one check.
type tally struct {
	own batch.Report
	// live has the other members' reports, and recorded everyone's that are not live.
	live, recorded map[ids.Member]batch.Report
}

// finding is what one report has shown.
type finding struct {
	// differs is set if the report is unlike this replica's.
	differs bool
	// outvoted is set if a majority agrees against this replica; in the past, unless the report is live.
	outvoted *Divergence
}

func (a *audit) majority() int { return len(a.voters)/2 + 1 }

func (a *audit) add(own batch.Report) {
	if len(a.checks) == keptChecks {
		a.checks = slices.Delete(a.checks, 0, 1)
	}
	a.checks = append(a.checks, &tally{own: own, live: map[ids.Member]batch.Report{}, recorded: map[ids.Member]batch.Report{}})
}

func (a *audit) agreed(image bool) *ids.Position {
	if image {
		return &a.agreedImage
	}
	return &a.agreedOutput
}

func (a *audit) count(report batch.Report, live bool) finding {
	i := slices.IndexFunc(a.checks, func(t *tally) bool { return t.own.Check == report.Check })
	if i < 0 || (live && report.Member == a.member) || !slices.Contains(a.voters, report.Member) {
		return finding{}
	}
	t := a.checks[i]
	reports := t.recorded
	if live {
		reports = t.live
	}
	reports[report.Member] = report
	f, alike := finding{differs: report.Digest != t.own.Digest}, a.holders(reports, report.Digest)
	own := 0
	if slices.Contains(a.voters, a.member) {
		own = 1
	}
	agreed := a.agreed(report.Image)
	switch {
	case f.differs && len(alike) >= a.majority():
		f.outvoted = t.divergence(report, alike, *agreed)
	case !live:
	case own+len(a.holders(reports, t.own.Digest)) >= a.majority():
		*agreed = max(*agreed, report.Position)
		if a.dispute != nil && a.dispute.own.Image == report.Image && a.dispute.own.Position <= report.Position {
			a.dispute = nil
		}
	case f.differs && a.dispute == nil && report.Position > *agreed:
		a.dispute = t
	}
	return f
}

// holders is sorted.
func (a *audit) holders(reports map[ids.Member]batch.Report, digest uint64) (members []ids.Member) {
	for member, report := range reports {
		if report.Digest == digest && slices.Contains(a.voters, member) {
			members = append(members, member)
		}
	}
	slices.Sort(members)
	return members
}

// divergence narrows the place down by the trails, which both end at the check's position.
func (t *tally) divergence(theirs batch.Report, majority []ids.Member, agreed ids.Position) *Divergence {
	d := &Divergence{Image: theirs.Image, After: min(agreed, theirs.Position-1), By: theirs.Position, Majority: majority}
	own, other := t.own.Trail, theirs.Trail
	for back := 1; back <= min(len(own), len(other)); back++ {
		position := theirs.Position + 1 - ids.Position(back)
		if own[len(own)-back] == other[len(other)-back] && back > 1 {
			d.After = position
			break
		}
		d.By = position
	}
	return d
}
