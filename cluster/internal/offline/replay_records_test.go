package offline

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
)

func TestWhichReportsAreTheRecord(t *testing.T) {
	// Each row is a checkpoint, with the digests of three members. 0 is no report, and no record.
	for name, c := range map[string]struct {
		reports [][3]uint64
		want    []uint64
	}{
		"the majority's":                     {[][3]uint64{{9, 1, 1}}, []uint64{1}},
		"one that nobody contradicts":        {[][3]uint64{{0, 1, 0}}, []uint64{1}},
		"not that of an outvoted member":     {[][3]uint64{{9, 1, 1}, {8, 0, 0}, {7, 3, 0}}, []uint64{1, 0, 3}},
		"nor what it said just before":       {[][3]uint64{{1, 0, 0}, {2, 2, 0}, {9, 0, 0}, {8, 4, 4}}, []uint64{1, 2, 0, 4}},
		"unless it has agreed since":         {[][3]uint64{{9, 1, 1}, {2, 2, 0}, {3, 0, 0}}, []uint64{1, 2, 3}},
		"nobody's, until a majority decides": {[][3]uint64{{9, 1, 0}, {8, 0, 0}, {7, 3, 3}}, []uint64{0, 0, 3}},
	} {
		cast := ballots{}
		for i, digests := range c.reports {
			for member, digest := range digests {
				if digest != 0 {
					cast.cast(batch.Report{Member: lockstep.MemberID(member + 1), Check: batch.Check{Position: lockstep.Position(i + 1)}, Digest: digest})
				}
			}
		}
		got := make([]uint64, len(c.reports))
		for _, report := range cast.count(3).outputs {
			got[report.Position-1] = report.Digest
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestEntriesBeforeATrailHaveNoRecord(t *testing.T) {
	r := &replayer{result: new(ReplayResult), records: &records{outputs: []batch.Report{
		{Check: batch.Check{Position: 2}, Digest: 2},
		{Check: batch.Check{Position: 7}, Digest: 7, Trail: []uint32{5, 6, 7}},
	}}}
	for i, digest := range []uint64{1, 2, 3, 44, 55, 66, 77} {
		r.result.To = lockstep.Position(i + 1)
		r.checkOutput(digest)
	}
	assert.Equal(t, &ReplayDifference{First: 3, Last: 5}, r.result.Difference)
	assert.EqualValues(t, 2, r.result.Checked)
}
