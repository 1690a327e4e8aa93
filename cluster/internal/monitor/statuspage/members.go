package statuspage

import (
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/verdict"
)

// memberRow is one line of the table of members.
type memberRow struct {
	measure.Member
	Answers bool
	// Part is its role, or what it is meant to be. State is a badge, of a Class.
	Part, State, Class string
}

func (p Page) answers() (answers []lockstep.MemberStatus) {
	for _, m := range p.Members {
		answers = append(answers, m.MemberStatus)
	}
	return answers
}

func (p Page) memberRows() (rows []memberRow) {
	for _, m := range verdict.Members(p.answers()) {
		row := memberRow{Answers: m.Answers(), Part: string(m.Standing)}
		if i := slices.IndexFunc(p.Members, func(asked measure.Member) bool { return asked.ID == m.ID }); i >= 0 {
			row.Member = p.Members[i]
		}
		row.MemberStatus = m.MemberStatus
		if m.Standing == "" {
			row.Part = "removed"
		} else if m.Standing == lockstep.StandingVoter && m.Answers() {
			row.Part = string(m.Role)
		}
		row.State, row.Class = state(m)
		rows = append(rows, row)
	}
	return rows
}

func state(m verdict.Member) (text, class string) {
	switch {
	case m.Standing == lockstep.StandingInvited:
		return "awaited", "warning"
	case !m.Answers():
		return "no answer", "error"
	case m.Problem != "":
		return "sick", "warning"
	case !m.Ready:
		return "not ready", "warning"
	case m.Suspended:
		return "suspended", "warning"
	case m.Standing == lockstep.StandingJoining:
		return "no vote yet", "warning"
	}
	return "ready", "good"
}
