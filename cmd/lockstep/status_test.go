package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func TestTheStatusShowsBothSites(t *testing.T) {
	own := client.View{Cluster: "equities-dr", Members: []client.ViewMember{{ID: 1, Labels: lockstep.Labels{Site: "slough", Zone: "a"}}}}
	primary := client.View{Cluster: "equities", Leader: 2, Members: []client.ViewMember{
		{ID: 1, Address: "l1:7400", Voter: true}, {ID: 2, Address: "l2:7400", Voter: true}, {ID: 3, Address: "l3:7400", Labels: lockstep.Labels{Zone: "c"}},
	}}
	table := statusTable(client.ClusterStatus{
		Leader: 1, Members: []client.MemberStatus{{ID: 1, Role: client.Leader, Address: "s1:7400"}}, View: own,
		Sites: []client.SiteStatus{{Name: "paris", Error: "no\x1b[2J"}},
	})
	assert.Regexp(t, `ADDRESS +PLACE +TERM.*\n1 +leader +s1:7400 +slough/a +0`, table)
	assert.Contains(t, table, "\nSite paris has not been heard from.\nIt cannot be reached: \"no\\x1b[2J\".\n")

	var text strings.Builder
	now := time.Now()
	writeSite(&text, client.SiteStatus{Name: "london", View: primary, Heard: now.Add(-2 * time.Second)}, own.Cluster, now)
	writeSite(&text, client.SiteStatus{Name: "reading", View: own, Heard: now}, own.Cluster, now)
	assert.Equal(t, `
Site london, with cluster "equities", was heard from 2s ago.
MEMBER  ROLE         ADDRESS  PLACE
1       voter        l1:7400  -
2       last leader  l2:7400  -
3       non-voter    l3:7400  c

Site reading was heard from 0s ago.
`, text.String())
}

func TestTheStatusSaysWhoWaitsAndWhoseClockIsWrong(t *testing.T) {
	table := statusTable(client.ClusterStatus{Members: []client.MemberStatus{
		{ID: 1, Waiting: "it waits for member 3\x1b", ClockSkew: 900 * time.Millisecond}, {ID: 2, ClockSkew: -90 * time.Second},
	}})
	assert.Contains(t, table, `Member 1: "it waits for member 3\x1b".`)
	assert.NotContains(t, table, "\x1b")
	assert.Contains(t, table, "\nThe clock of member 2 is 1m30s behind cluster time.\n")
	assert.NotContains(t, table, "clock of member 1")
}

func TestTheStatusBeginsWithTheVerdictAndListsTheInvited(t *testing.T) {
	standings := map[client.MemberID]client.Standing{1: client.StandingVoter, 2: client.StandingInvited, 3: client.StandingVoter}
	status := client.ClusterStatus{Leader: 1, Members: []client.MemberStatus{
		{ID: 1, Role: client.Leader, Address: "a:1", Ready: true, Standings: standings}, {ID: 3, Role: client.Follower, Address: "c:1", Ready: true},
	}}
	assert.Equal(t, `Taking messages, but with no voter to spare: member 2 is invited, with no node yet.

MEMBER  ROLE      ADDRESS  TERM  COMMIT  APPLIED  IMAGE
1       leader    a:1      0     0       0        none
2       invited   -        -     -       -        -
3       follower  c:1      0     0       0        none
`, statusTable(status))
	assert.Equal(t, []client.MemberID{2}, invited(status))
}

func TestStatusAndWaitSayWhatIsWrongWithAMember(t *testing.T) {
	status := client.ClusterStatus{Leader: 2, Members: []client.MemberStatus{
		{ID: 1, Ready: true, Problem: "is low on disk space"},
		{ID: 2, Role: client.Leader, Suspended: true, SuspendedFor: "its leader is low on disk space"},
		{ID: 3, Problem: "has a write to its log that does not finish"},
	}}
	assert.Contains(t, statusTable(status), "the cluster is suspended, since its leader is low on disk space.\nMember 1 is low on disk space.\nMember 2 is not caught up.\nMember 3 has a write")
	assert.ErrorContains(t, notReady(status), "the cluster is suspended: its leader is low on disk space")
	status.Members[1].Ready = true
	assert.ErrorContains(t, notReady(status), "member 3 has a write to its log that does not finish")
}
