package confirm

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// member is a replica, and the note that outlasts it.
type member struct {
	*Tally
	id   ids.Replica
	of   int
	note Report
}

func members(count int) (all []*member) {
	for id := range ids.Replica(count) {
		all = append(all, (&member{id: id + 1, of: count}).start(Config{}))
	}
	return all
}

func (m *member) start(c Config) *member {
	c.Self, c.Earlier = m.id, m.note
	m.Tally = NewTally(c)
	var voters []ids.Replica
	for id := range ids.Replica(m.of) {
		voters = append(voters, id+1)
	}
	m.SetVoters(voters)
	m.Loaded(0, 0)
	return m
}

func (m *member) vote() {
	if m.HasBallot() {
		m.Ballot(&m.note)
		m.Cast(&m.note)
	}
}

func (m *member) apply(digests ...uint64) {
	for _, digest := range digests {
		m.Applied(m.output.Last+1, digest)
		m.vote()
	}
}

func (m *member) hear(from ...*member) {
	for _, other := range from {
		m.Hear(other.id, other.Report())
		m.vote()
	}
}

func TestOutputIsReleasedAsFarAsAMajorityHasComputedIt(t *testing.T) {
	m := members(5)
	m[0].apply(11, 12, 13)
	m[1].apply(11, 12, 13, 14)
	m[2].apply(11)
	m[0].hear(m[1])
	assert.Equal(t, Wait{Position: 1, Absent: []lockstep.MemberID{3, 4, 5}}, m[0].Wait())
	m[0].hear(m[2])
	assert.EqualValues(t, 1, m[0].Released())

	m[3].apply(11, 12)
	m[3].hear(m[0])
	assert.EqualValues(t, 1, m[3].Released(), "one member's word for what is confirmed is enough")
}

func TestAClusterOfOneConfirmsAtOnce(t *testing.T) {
	m := members(1)[0]
	m.apply(11, 12)
	assert.EqualValues(t, 2, m.Released())
	assert.Zero(t, m.Wait())
}

func TestAVoteCountsOnlyOnceItIsKept(t *testing.T) {
	m := members(1)[0]
	m.Applied(1, 11)
	assert.Zero(t, m.Released())
	assert.Empty(t, m.Report().Votes.Values)
}

func TestAnEntryThatCallsNoHookNeedsNoConfirmationAndNoRecord(t *testing.T) {
	m := members(3)
	m[0].apply(11, 11, 11, 12)
	m[1].apply(11)
	m[0].hear(m[1])
	assert.EqualValues(t, 3, m[0].Released())

	require.True(t, m[0].HasUnrecorded())
	var r Record
	m[0].NextRecord(&r)
	assert.Equal(t, Digests{Last: 1, Values: []uint64{11}}, r.Output)
	m[1].apply(11, 11)
	m[0].hear(m[1])
	assert.False(t, m[0].HasUnrecorded())
	m[0].BeginTerm()
	assert.True(t, m[0].HasUnrecorded(), "the batch never reached the log")
}

func TestAReplicaThatDiffersReleasesNothingOfThatAndIsToldWhere(t *testing.T) {
	m := members(3)
	m[0].apply(11, 12, 93, 94)
	m[1].apply(11, 12, 13, 14)
	m[0].hear(m[1])
	assert.Equal(t, Wait{Position: 3, Absent: []lockstep.MemberID{3}, Disputed: 3}, m[0].Wait())
	assert.Nil(t, m[0].Divergence())

	m[2].apply(11, 12, 13, 14)
	m[0].hear(m[2])
	assert.EqualValues(t, 2, m[0].Released())
	assert.Equal(t, &lockstep.Divergence{After: 2, By: 3, Majority: []lockstep.MemberID{2, 3}}, m[0].Divergence())
	assert.EqualError(t, m[0].Divergence(), "this replica has diverged: its output first differs from that of a majority of the voters at position 3")
}

func TestANonVoterNeitherCountsNorIsCounted(t *testing.T) {
	m, standby := members(3), (&member{id: 4, of: 3}).start(Config{})
	standby.apply(11)
	m[0].apply(11)
	m[1].apply(11)
	m[0].hear(standby)
	standby.hear(m[0], m[1])
	assert.Zero(t, m[0].Released()+standby.Released())
	m[0].hear(m[1])
	standby.hear(m[0])
	assert.EqualValues(t, 1, standby.Released())
}

func TestNoVoteIsCastBeforeTheLogsLastRecordHasBeenReached(t *testing.T) {
	m := members(1)[0].start(Config{Recorded: Digests{Last: 3, Values: []uint64{13}}})
	m.apply(91, 92)
	assert.Zero(t, m.Released())
	m.apply(93)
	assert.ErrorContains(t, m.Divergence(), "at one of the positions 1 to 3")
}

func TestVotesFromBeforeAKillKeepANewBuildFromOverrulingThem(t *testing.T) {
	m := members(3)
	m[0].apply(11)
	m[1].apply(11)
	for _, each := range m {
		each.start(Config{}).apply(91)
	}
	for _, each := range m {
		each.hear(m...)
		assert.Zero(t, each.Released())
		assert.ErrorIs(t, each.Divergence(), lockstep.ErrDiverged)
	}
}

func TestAnEarlierVoteThatHadNoMajorityIsWithdrawn(t *testing.T) {
	m := members(3)
	for i, each := range m {
		each.apply(uint64(21 + i))
		each.start(Config{}).apply(11)
	}
	m[0].hear(m[1])
	assert.False(t, m[0].HasBallot(), "the third may have voted as this one did")
	m[0].hear(m[2])
	m[1].hear(m[0], m[2])
	assert.EqualValues(t, 1, m[1].Released())
	assert.Nil(t, m[1].Divergence())
}

func TestIgnoringDivergenceReleasesAtOnceAndRecordsOnlyWhatIsConfirmed(t *testing.T) {
	m := members(3)
	m[0].apply(11)
	m[0].start(Config{Ignore: true}).apply(91, 92)
	assert.EqualValues(t, 2, m[0].Released())
	assert.Equal(t, Report{Votes: Digests{Last: 2, Values: []uint64{91, 92}}}, m[0].Report())
	assert.False(t, m[0].HasUnrecorded())
}

func TestImagesAreVotedOnToo(t *testing.T) {
	m := members(3)
	for i, digest := range []uint64{7, 8, 9} {
		m[i].TookImage(Image{Position: 5, Digest: digest})
	}
	for _, want := range []bool{false, true} {
		m[0].hear(m[map[bool]int{false: 1, true: 2}[want]])
		position, final := m[0].ImageDispute()
		assert.EqualValues(t, 5, position)
		assert.Equal(t, want, final)
	}

	for i, digest := range []uint64{7, 8, 8} {
		m[i].TookImage(Image{Position: 6, Digest: digest})
	}
	m[0].hear(m[1], m[2])
	assert.Equal(t, &lockstep.Divergence{Image: true, By: 6, Majority: []lockstep.MemberID{2, 3}}, m[0].Divergence())
	var r Record
	m[1].hear(m[2])
	m[1].NextRecord(&r)
	assert.Equal(t, Image{Position: 6, Digest: 8}, r.Image)
}

// Members apply, hear each other and restart in any order, and each run may be of a build that goes wrong somewhere.
// Whatever the builds, two digests are never released for one entry. With a right build on all, all is released.
func TestNoTwoOutputsAreEverReleasedForOneEntry(t *testing.T) {
	const entries = 12
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		all := members(1 + random.IntN(5))
		wrongFrom, told := map[*member]lockstep.Position{}, map[lockstep.Position]uint64{}
		step := func(m *member) {
			if next := m.output.Last + 1; next <= entries && m.Divergence() == nil && random.IntN(2) == 0 {
				digest := uint64(next)
				if from := wrongFrom[m]; from != 0 && next >= from {
					digest += 100 * uint64(from)
				}
				m.apply(digest)
			} else if other := all[random.IntN(len(all))]; other != m {
				m.hear(other)
			}
			for position := range m.Released() + 1 {
				digest, _ := m.Digest(position)
				if before, was := told[position]; was && before != digest {
					t.Fatalf("seed %d: member %d releases %d at position %d, where clients were told %d", seed, m.id, digest, position, before)
				}
				told[position] = digest
			}
		}
		for range 300 {
			m := all[random.IntN(len(all))]
			if random.IntN(25) == 0 {
				wrongFrom[m] = lockstep.Position(random.IntN(3) * 4)
				m.start(Config{})
			}
			step(m)
		}
		if told[entries] != entries {
			continue
		}
		clear(wrongFrom)
		for _, m := range all {
			m.start(Config{})
		}
		for range 200 * len(all) {
			step(all[random.IntN(len(all))])
		}
		for _, m := range all {
			require.EqualValues(t, entries, m.Released(), "seed %d, member %d", seed, m.id)
		}
	}
}

func TestAReportCostsNoAllocation(t *testing.T) {
	m := members(3)
	var encoded []byte
	var report Report
	var record Record
	digest := uint64(0)
	round := func() {
		digest++
		m[0].apply(digest)
		m[1].apply(digest)
		encoded = new(m[1].Report()).Append(encoded[:0])
		_ = report.Decode(encoded)
		m[0].Hear(2, report)
		m[0].NextRecord(&record)
	}
	for range 3 * keptDigests {
		round()
	}
	assert.Zero(t, testing.AllocsPerRun(1000, round))
	assert.EqualValues(t, digest, m[0].Released())
}

func FuzzReport(f *testing.F) {
	f.Add(new(Report{Votes: Digests{Last: 2, Values: []uint64{11, 12}}, Confirmed: 1, Image: Image{Position: 1, Digest: 5}}).Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		var report Report
		if report.Decode(data) != nil {
			return
		}
		require.True(t, bytes.HasPrefix(data, report.Append(nil)))
		m := members(3)[0]
		m.apply(11, 12)
		m.Hear(2, report)
		require.LessOrEqual(t, m.Released(), lockstep.Position(2), fmt.Sprint(report))
	})
}

func TestVotesThatAnImageHasSkippedNeverPassForConfirmed(t *testing.T) {
	tally := NewTally(Config{Self: 1, Earlier: Report{Votes: Digests{Last: 5, Values: []uint64{666}}}})
	tally.SetVoters([]ids.Replica{1, 2, 3})
	tally.Loaded(9, 90)
	tally.Hear(2, Report{Votes: Digests{Last: 9, Values: []uint64{90}}, Confirmed: 9})
	report := tally.Report()
	require.Empty(t, report.confirmed().Values)
}

func TestAReplayNamesTheFirstDifferenceThoughItsRecordComesLate(t *testing.T) {
	tally := NewTally(Config{Self: 1, Earlier: Report{Votes: Digests{Last: 6, Values: []uint64{30, 40, 50, 60}}, Confirmed: 6}})
	tally.SetVoters([]ids.Replica{1, 2, 3})
	tally.Loaded(1, 10)
	tally.Applied(2, 21)
	tally.Applied(3, 31)
	require.EqualValues(t, 1, tally.Released())
	tally.Recorded(Record{Output: Digests{Last: 2, Values: []uint64{20}}})
	require.Equal(t, &lockstep.Divergence{After: 1, By: 2, Majority: []lockstep.MemberID{2, 3}}, tally.Divergence())
}
