package members

import (
	"math/bits"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

func TestAMemberIsSureOnlyOfTheFilesThatItLeft(t *testing.T) {
	reboot, stop := func(f *Found) { f.Boot++ }, func(f *Found) { f.Note.Stopped = true }
	for name, c := range map[string]struct {
		changes []func(*Found)
		want    DoubtReason
	}{
		"its process was killed":               {},
		"it was killed between write and note": {[]func(*Found){func(f *Found) { f.End.Offset++ }}, ""},
		"it was stopped, and then its machine": {[]func(*Found){stop, reboot}, ""},
		"its owner was changed after a stop":   {[]func(*Found){stop, func(f *Found) { f.Changed = f.Changed.Add(time.Hour) }}, ""},
		"the power failed":                     {[]func(*Found){reboot}, Rebooted},
		"the power failed early in a run":      {[]func(*Found){stop, reboot, func(f *Found) { f.Run++ }}, Rebooted},
		"the system names no boot":             {[]func(*Found){func(f *Found) { f.Boot, f.Note.Boot = 0, 0 }}, Rebooted},
		"its log is short":                     {[]func(*Found){stop, func(f *Found) { f.End.Offset-- }}, ShortLog},
		"it was copied":                        {[]func(*Found){stop, func(f *Found) { f.File++ }}, Copied},
		"a copy was written over it":           {[]func(*Found){func(f *Found) { f.Changed = f.Changed.Add(time.Minute) }}, Copied},
		"the note is gone":                     {[]func(*Found){func(f *Found) { f.Note = nil }}, NoNote},
	} {
		f := Found{Note: &AcksNote{Boot: 1, File: 2, Run: 3, Time: 1e18}, Boot: 1, File: 2, Run: 3, Changed: time.Unix(0, 1e18)}
		f.End.Offset, f.Note.End.Offset = 64, 64
		for _, change := range c.changes {
			change(&f)
		}
		assert.Equal(t, c.want, f.Judge(), name)
	}
}

// Whichever majority has acked an entry, and whichever one member in doubt has lost it, a safe election includes a
// member that has it. And every election that holds for is safe, so the rule asks no more than it must.
func TestAnElectionIsSafeJustIfNoOneHarmedDiskCouldHideAnEntry(t *testing.T) {
	for voters := 2; voters <= 6; voters++ {
		majority, sets := voters/2+1, uint(1)<<voters
		m := FoundedBy([]lockstep.MemberID{1, 2, 3, 4, 5, 6}[:voters])
		for granting := uint(1); granting < sets; granting += 2 { // the candidate is the first
			for doubting := range sets {
				var e election
				for voter := 1; voter < voters; voter++ {
					if granting>>voter&1 == 1 {
						e.grant(1, ids.Replica(voter+1), doubting>>voter&1 == 1)
					}
				}
				hidden := false
				for acked := range sets {
					holders := acked & granting
					lost := holders == 0 || (bits.OnesCount(holders) == 1 && holders&doubting != 0)
					hidden = hidden || (bits.OnesCount(acked) >= majority && lost)
				}
				require.Equal(t, !hidden, e.isSafe(m, true, doubting&1 == 1), "%d voters, granting %b, in doubt %b", voters, granting, doubting)
			}
		}
	}
}

func TestVotesOfDifferentTermsDoNotAddUp(t *testing.T) {
	var e election
	three := FoundedBy([]lockstep.MemberID{1, 2, 3})
	e.grant(4, 2, true)
	e.grant(5, 3, true)
	e.grant(4, 2, true)
	assert.EqualValues(t, 5, e.term)
	assert.False(t, e.isSafe(three, true, true))
	e.grant(5, 2, true)
	assert.True(t, e.isSafe(three, true, true))
	e.forget(3)
	assert.False(t, e.isSafe(three, true, true))
}

func TestAMemberInDoubtFollowsNoLeaderThatItMayHaveHelpedToDepose(t *testing.T) {
	assert.False(t, mayFollow(3, 3, []lockstep.Term{3}))
	assert.False(t, mayFollow(3, 3, []lockstep.Term{3, 4}))
	assert.True(t, mayFollow(4, 3, []lockstep.Term{3, 4}))
	assert.True(t, mayFollow(3, 5, []lockstep.Term{3, 3, 2}))
	assert.True(t, mayFollow(3, 2, []lockstep.Term{3}))
}

func TestAHistoryOverrulesOnlyWhatALaterTermHasReplaced(t *testing.T) {
	var h History
	for _, p := range []Point{{5, 104}, {2, 4}, {7, 200}, {5, 101}} {
		assert.True(t, h.Add(p))
	}
	assert.False(t, h.Add(Point{5, 150}))
	_, overruled := h.Overrules(Point{3, 100})
	assert.False(t, overruled)
	by, overruled := h.Overrules(Point{3, 250})
	assert.True(t, overruled)
	assert.Equal(t, Point{5, 101}, by)

	for term := range lockstep.Term(keptTerms) {
		h.Add(Point{term + 10, lockstep.Position(term) + 300})
	}
	assert.False(t, h.Add(Point{6, 150}), "it is older than all that are kept")
	assert.Equal(t, Point{10, 300}, h[keptTerms-1])
}

func TestAVoteInDoubtIsHeldUntilTheElectionIsSafe(t *testing.T) {
	var e Elections
	m := FoundedBy(three)
	doubtful, sure := Vote{From: 2, Term: 5, PreVote: true, InDoubt: true}, Vote{From: 3, Term: 5, PreVote: true}
	assert.Empty(t, e.Count(doubtful, m, true))
	assert.Empty(t, e.Count(Vote{From: 3, Term: 5}, m, true), "a vote does not add to the pre-votes")
	e.AskedForPreVote(2)
	assert.Empty(t, e.Count(sure, m, true), "member 2 has yet to answer again")
	assert.Equal(t, []Vote{sure, doubtful}, e.Count(doubtful, m, true))

	var other Elections
	assert.Empty(t, other.Count(doubtful, m, false))
	assert.Equal(t, []Vote{doubtful, sure}, other.Count(sure, m, false))
}

// The candidate has the change in its log, and does not know that it was committed, nor what the new voters went on to commit.
func TestAVoteInDoubtMustAlsoBeSafeAfterAChangeThatMayBeCommitted(t *testing.T) {
	doubtful, sure := Vote{From: 2, Term: 5, InDoubt: true}, Vote{From: 4, Term: 5}
	two := FoundedBy([]lockstep.MemberID{1, 2})
	var unchanged, promoting Elections
	unchanged.Expect(1, two)
	assert.Equal(t, []Vote{doubtful}, unchanged.Count(doubtful, two, false))
	promoting.Expect(1, FoundedBy([]lockstep.MemberID{1, 2, 3}))
	assert.Empty(t, promoting.Count(doubtful, two, false), "2 and 3 may have committed what 2 has lost")

	four := FoundedBy([]lockstep.MemberID{1, 2, 3, 4})
	var removing Elections
	removing.Expect(1, FoundedBy([]lockstep.MemberID{1, 2, 3}))
	assert.Equal(t, []Vote{sure}, removing.Count(sure, four, false))
	assert.Empty(t, removing.Count(doubtful, four, false), "the vote of 4 says nothing of what 2 and 3 have committed")
	assert.Len(t, removing.Count(Vote{From: 3, Term: 5}, four, false), 2)
}

func TestTheVoteOfAMemberThatIsBeingPromotedReleasesOneInDoubt(t *testing.T) {
	two, three := FoundedBy([]lockstep.MemberID{1, 2}), FoundedBy([]lockstep.MemberID{1, 2, 3})
	doubtful, promoted := Vote{From: 2, Term: 5, InDoubt: true}, Vote{From: 3, Term: 5, InDoubt: true}
	var e Elections
	e.Expect(1, three)
	assert.Empty(t, e.Count(promoted, two, true))
	assert.Equal(t, []Vote{promoted, doubtful}, e.Count(doubtful, two, true))
}
