// Package verdict says whether a cluster takes messages, and if not, why, from what its members say of themselves. The
// status page and "lockstep status" both show it.
package verdict

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/clock"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Level is how much a verdict should worry its reader.
type Level string

// The levels.
const (
	// Good is a cluster that takes messages, and in which nothing needs an operator.
	Good Level = "good"
	// Warning is one that takes messages, though something does.
	Warning Level = "warning"
	// Error is one that takes no messages, or is not known to.
	Error Level = "error"
)

// Verdict is in whole sentences, which are safe to print.
type Verdict struct {
	Level    Level  `json:"level"`
	Headline string `json:"headline"`
	// Notes are all else that is wrong.
	Notes []string `json:"notes,omitempty"`
}

const (
	silent = "does not answer"
	// serviceBehind is the Problem of a member whose service has left committed entries waiting for over a second.
	serviceBehind = "has a service that is behind"
)

// Of judges the answers of all members that could be asked, with the role Unreachable for those that gave none.
func Of(answers []lockstep.MemberStatus) Verdict {
	members := slices.DeleteFunc(Members(answers), func(m Member) bool { return m.Standing == "" })
	best := bestInformed(answers)
	c := cluster{members: members, best: best, led: best.Role == lockstep.Leader}
	v := Verdict{Level: Error, Headline: c.outage()}
	faults, advice := c.gather(c.fault), c.advice()
	if v.Headline == "" {
		v.Level, v.Headline = c.risk(faults, advice)
	}
	for _, clause := range slices.Concat(faults, advice) {
		if !strings.Contains(v.Headline, clause) {
			v.Notes = append(v.Notes, strings.ToUpper(clause[:1])+clause[1:]+".")
		}
	}
	return v
}

type cluster struct {
	members []Member
	// best is the answer of the best informed member, which is the leader if the cluster is led.
	best lockstep.MemberStatus
	led  bool
}

func (c cluster) voters(that func(Member) bool) (voters []lockstep.MemberID) {
	for _, m := range c.members {
		if m.Standing == lockstep.StandingVoter && that(m) {
			voters = append(voters, m.ID)
		}
	}
	return voters
}

func (c cluster) voterCount() int { return len(c.voters(func(Member) bool { return true })) }

// spare is how many of the voters that meet a condition could go, and leave a majority.
func (c cluster) spare(that func(Member) bool) int {
	return len(c.voters(that)) - (c.voterCount()/2 + 1)
}

// outage is the headline of a cluster that takes no messages, or else empty. Whoever asked may be the one that is cut
// off, so it is not sure while a member still serves.
func (c cluster) outage() string {
	const not, perhaps = "Not taking messages: ", "Perhaps not taking messages: "
	leader := c.best
	noMajority := say(c.voters(Member.isSilent), silent) + ", which leaves no majority"
	followed := slices.IndexFunc(c.members, func(m Member) bool { return m.Ready && m.Term == c.best.Term && m.Leader != 0 })
	switch lacksMajority := c.spare(Member.Answers) < 0; {
	case c.led && leader.SuspendedFor != "":
		return not + "the cluster is suspended, since " + wire.Printable(leader.SuspendedFor) + "."
	case c.led && leader.Suspended && !lacksMajority:
		return not + "an operator has suspended the cluster."
	case c.led && lacksMajority && leader.Ready && !leader.Suspended && leader.Waiting == "":
		return fmt.Sprintf("%s%s, though member %d still leads.", perhaps, noMajority, leader.ID)
	case !c.led && followed >= 0:
		m := c.members[followed]
		return fmt.Sprintf("%smember %d follows member %d, which does not answer as the leader.", perhaps, m.ID, m.Leader)
	case lacksMajority:
		return not + noMajority + "."
	case !c.led:
		return not + "there is no leader."
	case leader.Waiting != "" && !leader.InDoubt:
		return fmt.Sprintf("%sreplies are held back on member %d: %s.", not, leader.ID, wire.Printable(leader.Waiting))
	case !leader.Ready:
		return fmt.Sprintf("%smember %d %s, and it is the leader.", not, leader.ID, c.fault(Member{leader, lockstep.StandingVoter}))
	case leader.Problem == serviceBehind: // slow or hung, and it stays ready for some seconds more
		return fmt.Sprintf("%smember %d %s, and it is the leader.", perhaps, leader.ID, serviceBehind)
	}
	return ""
}

// risk judges a cluster that takes messages.
func (c cluster) risk(faults, advice []string) (Level, string) {
	const but = "Taking messages, but "
	fragile := c.spare(func(m Member) bool { return c.fault(m) == "" }) <= 0
	whole := !slices.ContainsFunc(c.members, func(m Member) bool { return m.Standing != lockstep.StandingNonVoter && c.fault(m) != "" })
	switch {
	case fragile && !whole:
		return Warning, but + "with no voter to spare: " + strings.Join(faults, "; ") + "."
	case c.voterCount() == 2:
		return Warning, but + "with no voter to spare: a cluster of two needs both."
	case len(faults) > 0:
		return Warning, but + faults[0] + "."
	case len(advice) > 0:
		return Warning, but + advice[0] + "."
	case c.voterCount() == 1:
		return Good, fmt.Sprintf("Taking messages: member %d leads, and is the only voter.", c.best.ID)
	}
	return Good, fmt.Sprintf("Taking messages: member %d leads, and all %d voters are well.", c.best.ID, c.voterCount())
}

// fault is why the cluster cannot count on a member, worded to follow "member N", or empty.
func (c cluster) fault(m Member) string {
	switch {
	case m.Standing == lockstep.StandingInvited:
		return "is invited, with no node yet"
	case !m.Answers():
		return silent
	case m.Problem != "":
		return wire.Printable(m.Problem)
	case m.Standing == lockstep.StandingJoining:
		return "is joining, without a vote yet"
	case m.InDoubt:
		return "is in doubt"
	case !m.Ready && (m.ID == c.best.ID && c.led || c.led && c.best.Ready): // without a working leader, nobody can be
		return "is not caught up"
	}
	return ""
}

// advice is what needs an operator, and costs the cluster no member.
func (c cluster) advice() []string {
	advice := c.gather(func(m Member) string {
		if m.SnapshotFailed {
			return "has failed to take its latest snapshot"
		}
		return ""
	})
	for _, m := range c.members {
		if m.Archive != nil && m.Archive.Problem != "" {
			advice = append(advice, fmt.Sprintf("member %d %s", m.ID, wire.Printable(m.Archive.Problem)))
		}
		if m.Waiting != "" && (!c.led || m.Waiting != c.best.SuspendedFor) {
			advice = append(advice, fmt.Sprintf("member %d: %s", m.ID, wire.Printable(m.Waiting)))
		}
		way := "ahead of"
		if m.ClockSkew < 0 {
			way = "behind"
		}
		if skew := m.ClockSkew.Abs(); skew > clock.Tolerance {
			advice = append(advice, fmt.Sprintf("the clock of member %d is %v %s cluster time", m.ID, skew.Round(100*time.Millisecond), way))
		}
	}
	if c.best.Suspended && (!c.led || c.best.SuspendedFor == "" && c.spare(Member.Answers) < 0) {
		advice = append(advice, "the cluster is also suspended")
	}
	if !c.led && c.spare(Member.isSilent) >= 0 {
		advice = append(advice, "if those members run, and are only cut off from here, they may be taking messages")
	}
	return advice
}

// gather makes one clause of all the members of which the same is said.
func (c cluster) gather(of func(Member) string) (clauses []string) {
	var order []string
	who := map[string][]lockstep.MemberID{}
	for _, m := range c.members {
		what := of(m)
		if who[what] == nil && what != "" {
			order = append(order, what)
		}
		who[what] = append(who[what], m.ID)
	}
	for _, what := range order {
		clauses = append(clauses, say(who[what], what))
	}
	return clauses
}

// say takes words that follow "member N", and fits them to the number of members.
func say(members []lockstep.MemberID, what string) string {
	if len(members) > 1 {
		verb, rest, _ := strings.Cut(what, " ")
		if plural := map[string]string{"is": "are", "has": "have", "does": "do"}[verb]; plural != "" {
			what = plural + " " + strings.ReplaceAll(rest, " its ", " their ")
		}
	}
	return ids.Members(members) + " " + what
}
