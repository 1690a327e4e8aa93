package verdict

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
)

type answers = []lockstep.MemberStatus

// clusterOf has a letter for each member. L leads, F follows, and D is a voter that is down. n is a non-voter, d one
// that is down, j is joining, and i is invited, so nobody asks it.
func clusterOf(letters string) (all answers) {
	standings, leader := map[lockstep.MemberID]lockstep.Standing{}, lockstep.MemberID(strings.Index(letters, "L")+1)
	for i, letter := range letters {
		s := lockstep.MemberStatus{ID: lockstep.MemberID(i + 1), Role: lockstep.Follower, Term: 2, Leader: leader, Ready: leader != 0, Standings: standings}
		standings[s.ID] = map[rune]lockstep.Standing{
			'L': lockstep.StandingVoter, 'F': lockstep.StandingVoter, 'D': lockstep.StandingVoter,
			'n': lockstep.StandingNonVoter, 'd': lockstep.StandingNonVoter, 'j': lockstep.StandingJoining, 'i': lockstep.StandingInvited,
		}[letter]
		switch letter {
		case 'L':
			s.Role = lockstep.Leader
		case 'n', 'j':
			s.Role = lockstep.NonVoter
		case 'D', 'd':
			s = lockstep.MemberStatus{ID: s.ID, Role: lockstep.Unreachable}
		case 'i':
			continue
		}
		all = append(all, s)
	}
	return all
}

func TestTheVerdict(t *testing.T) {
	const (
		low     = "is low on disk space"
		cutOff  = "If those members run, and are only cut off from here, they may be taking messages."
		noSpare = "warning|Taking messages, but with no voter to spare: "
	)
	for _, c := range []struct {
		members string
		change  func(answers)
		want    string
	}{
		{"FLF", nil, "good|Taking messages: member 2 leads, and all 3 voters are well."},
		{"Ln", nil, "good|Taking messages: member 1 leads, and is the only voter."},
		{"LF", nil, noSpare + "a cluster of two needs both."},
		{"LFDnn", nil, noSpare + "member 3 does not answer."},
		{"LFi", nil, noSpare + "member 3 is invited, with no node yet."},
		{"LFj", nil, noSpare + "member 3 is joining, without a vote yet."},
		{"LFFi", nil, "warning|Taking messages, but member 4 is invited, with no node yet."},
		{"LFFd", nil, "warning|Taking messages, but member 4 does not answer."},
		{"LFFFD", nil, "warning|Taking messages, but member 5 does not answer."},
		{"LFF", func(a answers) { a[1].Problem, a[2].Problem = low, low }, noSpare + "members 2 and 3 are low on disk space."},
		{"LFF", func(a answers) { a[2].Ready = false }, noSpare + "member 3 is not caught up."},
		{"LFF", func(a answers) { a[2].InDoubt, a[2].Waiting = true, "it waits\x1b" }, noSpare + `member 3 is in doubt.|Member 3: "it waits\x1b".`},
		{"LFF", func(a answers) { a[0].SnapshotFailed, a[1].SnapshotFailed, a[2].ClockSkew = true, true, -2*time.Second },
			"warning|Taking messages, but members 1 and 2 have failed to take their latest snapshot.|The clock of member 3 is 2s behind cluster time."},
		{"LFF", func(a answers) {
			a[0].Archive, a[1].Archive = &lockstep.ArchiveStatus{Problem: "cannot write to its archive"}, new(lockstep.ArchiveStatus)
		},
			"warning|Taking messages, but member 1 cannot write to its archive."},

		{"FDDnn", nil, "error|Not taking messages: members 2 and 3 do not answer, which leaves no majority.|" + cutOff},
		{"FDD", func(a answers) { a[0].Suspended = true },
			"error|Not taking messages: members 2 and 3 do not answer, which leaves no majority.|The cluster is also suspended.|" + cutOff},
		{"FD", nil, "error|Not taking messages: member 2 does not answer, which leaves no majority."},
		{"FFD", nil, "error|Not taking messages: there is no leader.|Member 3 does not answer."},
		{"LFF", func(a answers) { a[0].Ready, a[1].Term, a[1].Ready = false, 3, false }, "error|Not taking messages: there is no leader."},
		{"LDD", nil, "error|Perhaps not taking messages: members 2 and 3 do not answer, which leaves no majority, though member 1 still leads."},
		{"FFD", func(a answers) { a[1].Ready, a[1].Leader = true, 3 },
			"error|Perhaps not taking messages: member 2 follows member 3, which does not answer as the leader.|Member 3 does not answer."},
		{"LFF", func(a answers) { a[0].Suspended = true }, "error|Not taking messages: an operator has suspended the cluster."},
		{"LFF", func(a answers) { a[0].Suspended, a[0].SuspendedFor, a[0].Problem = true, "its leader is full", low },
			"error|Not taking messages: the cluster is suspended, since its leader is full.|Member 1 is low on disk space."},
		{"LFF", func(a answers) { a[0].Waiting = "it waits for member 2" }, "error|Not taking messages: replies are held back on member 1: it waits for member 2."},
		{"LFF", func(a answers) { a[0].Ready, a[0].Problem, a[1].Ready = false, "has a hung log", false },
			"error|Not taking messages: member 1 has a hung log, and it is the leader."},
		// A leader stays ready for some seconds after its service has hung.
		{"LFF", func(a answers) { a[0].Problem = core.Behind.String() },
			"error|Perhaps not taking messages: member 1 has a service that is behind, and it is the leader."},
		{"LFF", func(a answers) { a[1].Problem = core.Behind.String() }, noSpare + "member 2 has a service that is behind."},
		// A node that has just joined knows no members yet.
		{"DDn", func(a answers) { a[2].Standings = map[lockstep.MemberID]lockstep.Standing{} },
			"error|Not taking messages: members 1 and 2 do not answer, which leaves no majority.|" + cutOff},
	} {
		all := clusterOf(c.members)
		if c.change != nil {
			c.change(all)
		}
		v := Of(all)
		assert.Equal(t, c.want, strings.Join(append([]string{string(v.Level), v.Headline}, v.Notes...), "|"), c.members)
	}
}

func TestTheLeaderSaysWhoIsAMember(t *testing.T) {
	// Member 1 has yet to hear that member 3 is being replaced, and has asked the old node.
	all := clusterOf("FLF")
	all[1].Standings = map[lockstep.MemberID]lockstep.Standing{1: lockstep.StandingVoter, 2: lockstep.StandingVoter, 3: lockstep.StandingInvited}
	members := Members(all)
	assert.Len(t, members, 3)
	assert.Equal(t, Member{lockstep.MemberStatus{ID: 3, Role: lockstep.Unreachable}, lockstep.StandingInvited}, members[2])
}
