package statuspage

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/timeline"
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

func TestAReplayIsNotDrawnAsTraffic(t *testing.T) {
	var history History
	var v measure.Vitals
	now := time.Now()
	second := func(messages uint64, ready bool, lag time.Duration) {
		v.Messages, v.AppliedPosition, v.Ready, v.Lag = v.Messages+messages, v.AppliedPosition+1, ready, lag
		now = now.Add(time.Second)
		history.Record(v, now)
	}
	second(0, false, 0)
	second(5e6, false, 30*time.Second)
	assert.Equal(t, "The node has yet to catch up.", newPlot(history.read()).charts()[0].Empty)
	second(3e6, true, 0) // the replay ends within this second
	second(100, true, 0)
	assert.Equal(t, "1 s", newPlot(history.read()).charts()[2].Top, "nor as lag")
	second(10, true, 4*time.Second)
	second(500, true, 0) // and so does a backlog
	second(100, true, 0)
	rate := newPlot(history.read()).charts()[0]
	assert.Equal(t, []string{"100", "100"}, []string{rate.Top, rate.Lines[0].Latest})
}

func TestWhatAnotherMemberSaysStaysText(t *testing.T) {
	members := []measure.Member{
		{MemberStatus: lockstep.MemberStatus{ID: 2, Role: `"><b id=x>`, Address: "<b id=x>", Problem: "</title><b id=x>"}, Page: "javascript:x()"},
		{
			MemberStatus: lockstep.MemberStatus{ID: 3, Role: lockstep.Leader, Ready: true},
			Sessions:     measure.SumUp([]lockstep.ClientInfo{{Name: "<b id=x>", Principal: "<b id=x>", Address: "<b id=x>\u202e"}}),
		},
	}
	var page strings.Builder
	require.NoError(t, NewRenderer().Write(&page, Page{History: new(History), Members: members, Timeline: []timeline.Row{{Text: "<b id=x>", Details: "<b id=x>"}}}))
	for _, markup := range []string{"<b id=x", "javascript:", "\u202e"} {
		assert.NotContains(t, page.String(), markup)
	}
	assert.Contains(t, page.String(), "&lt;b id=x&gt; <small>no. 0")
}
