package changes

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Each letter is a member, from 1, and a capital votes: Well, Down, Lagging in its log, Slow in its service, or with Holes.
func TestWhichChangesTheMembersHealthAllows(t *testing.T) {
	healths := map[rune]lockstep.Health{
		'w': {Reachable: true, Follows: true, CaughtUp: true}, 'd': {}, 'l': {Reachable: true}, 's': {Reachable: true, Follows: true},
		'h': {Reachable: true, Follows: true, CaughtUp: true, StreamHoles: 1},
	}
	remove, replace, promote := checkup.mayRemove, checkup.mayReplace, checkup.mayPromote
	for _, c := range []struct {
		members string
		// judge is asked about the last.
		judge    func(checkup, ids.Replica) error
		declined string
	}{
		{"WWW", remove, ""},
		{"WWD", remove, ""},
		{"WSW", remove, ""},
		{"WW", remove, ""},
		{"WWWDW", remove, ""},
		{"WDWw", remove, ""},
		{"WDW", remove, "members [2] are unreachable"},
		{"WLW", remove, "members [2] are unreachable"},
		{"WDwW", remove, "members [2] are unreachable"},
		{"WWDDW", remove, "members [3 4] are unreachable"},
		{"wW", remove, "the only voter"},
		{"HHW", remove, "has events"},
		{"HHD", remove, ""},
		{"HSW", remove, "has events"},
		{"WW", replace, ""},
		{"WWwW", replace, ""},
		{"WwW", replace, "members [2] have yet to join"},
		{"WWddW", replace, "members [3 4] have yet to join"},
		{"WWddD", replace, ""},
		{"WDW", replace, "members [2] are unreachable"},
		{"WWDw", promote, ""},
		{"WWDh", promote, ""},
		{"WWWh", promote, "yet to fetch"},
		{"WWWs", promote, "has not caught up"},
		{"WWWd", promote, "cannot be reached"},
		{"WLLw", promote, "members [2 3] are unreachable"},
	} {
		s := checkup{Membership: members.Membership{Votes: map[ids.Replica]bool{}}, health: map[lockstep.MemberID]lockstep.Health{}}
		for i, letter := range c.members {
			s.Votes[ids.Replica(i+1)], s.health[lockstep.MemberID(i+1)] = letter < 'a', healths[letter|0x20]
		}
		if err := c.judge(s, ids.Replica(len(c.members))); c.declined == "" {
			assert.NoError(t, err, c.members)
		} else {
			assert.ErrorContains(t, err, c.declined, c.members)
		}
	}
}

// Each letter is a voter, from 1: Well, Invited to be replaced, Fetching its streams again, with Rot in them, or with Holes.
func TestWhichMembersARepairMayRelyOn(t *testing.T) {
	for voters, declined := range map[string]string{
		"WWW":   "",
		"WIW":   "members [2] are unreachable, behind or being repaired",
		"WFW":   "members [2] are unreachable, behind or being repaired",
		"WWF":   "",
		"WWWIW": "",
		"WWFIW": "members [3 4] are unreachable, behind or being repaired",
		"WRR":   "",
		"HRR":   "has damaged streams",
	} {
		s := checkup{
			Membership: members.Membership{Votes: map[ids.Replica]bool{}},
			health:     map[lockstep.MemberID]lockstep.Health{}, streamsDamaged: map[lockstep.MemberID]bool{},
		}
		var refetcher lockstep.MemberID
		for i, letter := range voters {
			replica, health := ids.Replica(i+1), lockstep.Health{Reachable: true, Follows: true, CaughtUp: true}
			switch letter {
			case 'I':
				s.Votes[replica.Invitation(false)] = false
			case 'F':
				refetcher = replica.Member()
			case 'R':
				s.streamsDamaged[replica.Member()] = true
			case 'H':
				health.StreamHoles = 1
			}
			s.Votes[replica], s.health[replica.Member()] = true, health
		}
		if err := s.maySpare(ids.Replica(len(voters)), refetcher); declined == "" {
			assert.NoError(t, err, voters)
		} else {
			assert.ErrorContains(t, err, declined, voters)
		}
	}
}
