package consensus

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Member 1 has the digest 1 for its output at positions 10 and 20, and for its image at 20.
func TestWhatReportsShow(t *testing.T) {
	early, late, image := batch.Check{Position: 10}, batch.Check{Position: 20}, batch.Check{Position: 20, Image: true}
	type said struct {
		member ids.Member
		check  batch.Check
		digest uint64
		past   bool
	}
	const now, past = false, true
	for name, c := range map[string]struct {
		members int
		// standby takes member 1's vote.
		standby  bool
		reports  []said
		outvoted []ids.Member
		dispute  batch.Check
		agreed   ids.Position
	}{
		"one that agrees makes a majority of three": {members: 3, reports: []said{{2, early, 1, now}, {3, early, 7, now}}, agreed: 10},
		"and not of five":                      {members: 5, reports: []said{{2, early, 1, now}, {3, early, 7, now}, {4, early, 7, now}}, dispute: early},
		"two of three outvote":                 {members: 3, reports: []said{{3, early, 7, now}, {2, early, 7, now}}, outvoted: []ids.Member{2, 3}, dispute: early},
		"three that all differ":                {members: 3, reports: []said{{2, early, 7, now}, {3, early, 8, now}}, dispute: early},
		"one of two never outvotes":            {members: 2, reports: []said{{2, early, 7, now}}, dispute: early},
		"a repeated report counts once":        {members: 3, reports: []said{{2, early, 7, now}, {2, early, 7, now}}, dispute: early},
		"its own report counts for nothing":    {members: 3, reports: []said{{1, early, 1, now}, {1, late, 7, now}}},
		"nor one for a check it has not made":  {members: 3, reports: []said{{2, batch.Check{Position: 5}, 7, now}}},
		"past and present do not add up":       {members: 3, reports: []said{{2, early, 7, past}, {3, early, 7, now}}, dispute: early},
		"the past raises no dispute":           {members: 3, reports: []said{{2, early, 7, past}, {3, early, 1, past}}},
		"the past may outvote":                 {members: 3, reports: []said{{1, early, 7, past}, {2, early, 7, past}}, outvoted: []ids.Member{1, 2}},
		"non-voters neither outvote nor vouch": {members: 3, reports: []said{{4, early, 7, now}, {5, early, 7, now}, {4, late, 1, now}}},
		"a non-voter is no part of a majority": {members: 4, standby: true, reports: []said{{2, early, 1, now}}},
		"but can be outvoted":                  {members: 4, standby: true, reports: []said{{2, early, 7, now}, {3, early, 7, now}}, outvoted: []ids.Member{2, 3}, dispute: early},
		"a later agreement ends a dispute":     {members: 3, reports: []said{{2, early, 7, now}, {3, late, 1, now}}, agreed: 20},
		"an earlier one does not":              {members: 3, reports: []said{{2, late, 7, now}, {3, early, 1, now}}, dispute: late, agreed: 10},
		"a late report raises none":            {members: 3, reports: []said{{3, late, 1, now}, {2, early, 7, now}}, agreed: 20},
		"output does not vouch for images":     {members: 3, reports: []said{{2, image, 7, now}, {3, late, 1, now}}, dispute: image, agreed: 20},
	} {
		t.Run(name, func(t *testing.T) {
			a := audit{member: 1, voters: []ids.Member{1, 2, 3, 4, 5}[:c.members]}
			if c.standby {
				a.voters = a.voters[1:]
			}
			for _, check := range []batch.Check{early, late, image} {
				a.add(batch.Report{Member: 1, Check: check, Digest: 1})
			}
			var outvoted []ids.Member
			for _, r := range c.reports {
				if f := a.count(batch.Report{Member: r.member, Check: r.check, Digest: r.digest}, !r.past); f.outvoted != nil {
					outvoted = f.outvoted.Majority
				}
			}
			var dispute batch.Check
			if a.dispute != nil {
				dispute = a.dispute.own.Check
			}
			assert.Equal(t, c.outvoted, outvoted)
			assert.Equal(t, c.dispute, dispute)
			assert.Equal(t, c.agreed, a.agreedOutput)
		})
	}
}

func TestTrailsNarrowADivergenceDown(t *testing.T) {
	for name, c := range map[string]struct {
		own, theirs []uint32
		after, by   ids.Position
	}{
		"in the middle":          {[]uint32{1, 2, 3, 4}, []uint32{1, 2, 8, 9}, 18, 19},
		"at the check":           {[]uint32{1, 2, 3, 4}, []uint32{1, 2, 3, 9}, 19, 20},
		"before the shorter one": {[]uint32{3, 4}, []uint32{1, 7, 8, 9}, 10, 19},
		"without trails":         {nil, nil, 10, 20},
	} {
		check := batch.Check{Position: 20}
		d := (&tally{own: batch.Report{Check: check, Trail: c.own}}).divergence(batch.Report{Check: check, Trail: c.theirs}, nil, 10)
		assert.Equal(t, &Divergence{After: c.after, By: c.by}, d, name)
	}
}
