package statuspage

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/measure"
)

func TestChartsShowEachIntervalAndBreakWhereNothingWasTimed(t *testing.T) {
	var history History
	var commits measure.Histogram
	start := time.Now()
	for i, messages := range []uint64{0, 1500, 4500, 4500, 5100} {
		if i != 3 {
			commits.Add(time.Millisecond)
		}
		history.Record(measure.Vitals{Messages: messages, Commits: commits.Read()}, start.Add(time.Duration(i)*15*time.Second))
	}
	charts := newPlot(history.read()).charts()
	rate, commit, fsync := charts[0], charts[1], charts[3]
	assert.Equal(t, []string{"200", "100", "1 min", "30 s"}, []string{rate.Top, rate.Middle, rate.Since, rate.Halfway})
	assert.Equal(t, []line{{Class: "first", Latest: "40", Path: "M150.0 50.0h0L300.0 0.0L450.0 100.0L600.0 80.0"}}, rate.Lines)
	assert.Equal(t, line{Name: "median", Class: "first", Latest: "850 µs", Path: "M150.0 15.0h0L300.0 15.0M600.0 15.0h0"}, commit.Lines[1])
	assert.Equal(t, "Nothing has been written.", fsync.Empty)

	for i := range 2000 {
		history.Record(history.last, start.Add(time.Hour+time.Duration(i)*Interval))
	}
	assert.Len(t, history.read(), 601)
	assert.Equal(t, "10 min", newPlot(history.read()).charts()[0].Since)
}

func TestOnlyVotersCountTowardsAMajority(t *testing.T) {
	// A capital is a voter. D and d are down.
	for members, want := range map[string]string{
		"LFFf":   "",
		"LFFd":   "Member 4 does not answer this node.",
		"LFDff":  "Member 3 does not answer this node. The cluster cannot lose another voter.",
		"LFFFD":  "Member 5 does not answer this node.",
		"LDDfff": "Members 2, 3 do not answer this node, which leaves it without a majority.",
	} {
		p := Page{History: new(History)}
		p.Vitals.ID, p.Vitals.Leader, p.Vitals.Ready = 1, 1, true
		for i, kind := range members {
			role := map[rune]lockstep.Role{'l': lockstep.Leader, 'f': lockstep.Follower, 'd': lockstep.Unreachable}[kind|' ']
			p.Members = append(p.Members, measure.Member{MemberStatus: lockstep.MemberStatus{ID: lockstep.MemberID(i + 1), Role: role}, Voting: kind < 'a'})
		}
		got := ""
		for _, n := range p.notices() {
			got += n.Text
		}
		assert.Equal(t, want, got)
		var page strings.Builder
		require.NoError(t, NewRenderer().Write(&page, p))
		assert.Equal(t, strings.Count(members, "f")+strings.Count(members, "d"), strings.Count(page.String(), ">non-voter<"), members)
	}
}

func TestWhatAnotherMemberSaysStaysText(t *testing.T) {
	status := lockstep.MemberStatus{ID: 2, Role: `"><b id=role>`, Address: "<b id=address>"}
	var page strings.Builder
	require.NoError(t, NewRenderer().Write(&page, Page{History: new(History), Members: []measure.Member{{MemberStatus: status, Voting: true, Page: "javascript:x()"}}}))
	assert.NotContains(t, page.String(), "<b id")
	assert.NotContains(t, page.String(), "javascript:")
}

func TestThePageSaysWhatTheNodeWaitsForAndThatItsClockIsOff(t *testing.T) {
	var p Page
	p.Vitals.Leader, p.Vitals.Ready = 1, true
	p.Vitals.Waiting, p.Vitals.ClockSkew = "it waits for member 3", -2*time.Second
	assert.Equal(t, []notice{{"error", "This node: it waits for member 3."}, {"warning", "This node's clock is 2s off cluster time."}}, p.notices())
}

func TestAFollowersPageSaysThatTheLeaderHasNoDiskSpace(t *testing.T) {
	var p Page
	p.Vitals.ID, p.Vitals.Leader, p.Vitals.Ready, p.Vitals.Problem = 2, 1, true, "is low on disk space"
	p.Members = []measure.Member{
		{MemberStatus: lockstep.MemberStatus{ID: 1, Problem: "is low on disk space", SuspendedFor: "its leader is low"}}, {MemberStatus: p.Vitals.MemberStatus},
	}
	assert.Equal(t, []notice{
		{"warning", "Member 1 is low on disk space."}, {"error", "The cluster is suspended: its leader is low."}, {"error", "This node is low on disk space."},
	}, p.notices())
}
