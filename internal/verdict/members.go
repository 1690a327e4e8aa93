package verdict

import (
	"cmp"
	"slices"

	"github.com/lockstep-rsm/lockstep"
)

// Member is a member's answer, and its part in the cluster. One that is invited counts as unreachable.
type Member struct {
	lockstep.MemberStatus
	// Standing is empty for a node that has been removed, and does not know it yet.
	Standing lockstep.Standing
}

// Answers reports whether the rest is the member's own word.
func (m Member) Answers() bool { return m.Role != lockstep.Unreachable }

func (m Member) isSilent() bool { return !m.Answers() }

// Members adds to some members' answers those that the best informed of them knows of, and the invited. It is in id order.
func Members(answers []lockstep.MemberStatus) []Member {
	standings := bestInformed(answers).Standings
	var members []Member
	for _, answer := range answers {
		m := Member{answer, standings[answer.ID]}
		if len(standings) == 0 { // nobody has said
			m.Standing = lockstep.StandingVoter
			if m.Role == lockstep.NonVoter {
				m.Standing = lockstep.StandingNonVoter
			}
		}
		if m.Standing != lockstep.StandingInvited {
			members = append(members, m)
		}
	}
	for id, standing := range standings {
		if !slices.ContainsFunc(members, func(m Member) bool { return m.ID == id }) {
			members = append(members, Member{lockstep.MemberStatus{ID: id, Role: lockstep.Unreachable}, standing})
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

// bestInformed is the leader of the latest term, or else whoever has the most of that term's log. A leader of an
// earlier term has been deposed, though it may not know it yet.
func bestInformed(answers []lockstep.MemberStatus) (best lockstep.MemberStatus) {
	rank := func(s lockstep.MemberStatus) int {
		if s.Role == lockstep.Leader {
			return 1
		}
		return 0
	}
	for _, s := range answers {
		better := cmp.Or(cmp.Compare(s.Term, best.Term), cmp.Compare(rank(s), rank(best)), cmp.Compare(s.CommitPosition, best.CommitPosition)) > 0
		if s.Role != lockstep.Unreachable && (best.ID == 0 || better) {
			best = s
		}
	}
	return best
}

// Leader is the member that leads the latest term, or 0 if none that answers does.
func Leader(answers []lockstep.MemberStatus) lockstep.MemberID {
	if best := bestInformed(answers); best.Role == lockstep.Leader {
		return best.ID
	}
	return 0
}
