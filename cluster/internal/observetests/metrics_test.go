package observetests

import (
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// byMember has a counter or a gauge, or a histogram's count.
func byMember(t *testing.T, registry prometheus.Gatherer, name string) map[cluster.MemberID]float64 {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[cluster.MemberID]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			for _, label := range m.GetLabel() {
				var id cluster.MemberID
				if _, err := fmt.Sscan(label.GetValue(), &id); err == nil && label.GetName() == "member" && family.GetName() == name {
					values[id] += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
				}
			}
		}
	}
	return values
}

func TestCountsAreTheLeadersAndGaugesAreEveryonesThroughARestart(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		c := simulated(t, func(c *cluster.Config) { c.Metrics = registry })
		expect := func(leader cluster.MemberID, counted, ever float64) {
			t.Helper()
			c.Sync()
			time.Sleep(time.Second)
			counts := map[cluster.MemberID]float64{1: 0, 2: 0, 3: 0}
			counts[leader] = counted
			require.Equal(t, counts, byMember(t, registry, "tally_calls_total"))
			require.Equal(t, counts, byMember(t, registry, "tally_message_bytes"))
			require.Equal(t, map[cluster.MemberID]float64{1: ever, 2: ever, 3: ever}, byMember(t, registry, "tally_messages"))
		}
		s, first := c.Dial(), c.Leader()
		call(t, s, 3, nil)
		_, err := client.Snapshot(t.Context(), c.ClientConfig())
		require.NoError(t, err)
		call(t, s, 4, nil)
		expect(first, 7, 7)

		c.Stop(first)
		require.NotContains(t, byMember(t, registry, "tally_calls_total"), first)
		call(t, s, 2, nil)
		c.Restart(first)
		expect(c.Leader(), 2, 9) // neither its replay nor its catching up is traffic

		c.Stop(c.Members()...)
		c.Restart(first)
		time.Sleep(time.Second)
		require.Equal(t, map[cluster.MemberID]float64{first: 0}, byMember(t, registry, "tally_message_bytes"))
		require.Empty(t, byMember(t, registry, "tally_messages"), "it cannot know that it has the present state")
		c.Restart(c.Members()...)
		expect(first, 0, 9)
	})
}

func TestThePortShowsAllThoughOneClashesOnTheEmbeddersRegistry(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(prometheus.NewCounter(prometheus.CounterOpts{Name: "tally_messages", Help: "The embedder's own"}))
	r := lone(t)
	r.Configs[1].Metrics = registry
	r.StartAll()
	call(t, r.Dial(r.Clients), 2, []byte("hello"))

	scrape, cluster := get(t, r.Layout.Pages[0]+"metrics"), fmt.Sprintf("cluster=%q", r.Clients.Cluster)
	for _, line := range []string{
		"# HELP tally_calls_total Calls", "# TYPE tally_calls_total counter", `tally_calls_total{` + cluster + `,hook="message",member="1"} 2`,
		"# TYPE tally_messages gauge", `tally_messages{` + cluster + `,member="1"} 2`,
		`tally_message_bytes_bucket{` + cluster + `,member="1",le="1"} 0`, `tally_message_bytes_bucket{` + cluster + `,member="1",le="10"} 2`,
		`tally_message_bytes_sum{` + cluster + `,member="1"} 10`,
	} {
		require.Contains(t, scrape, line+"\n")
	}
	require.Len(t, byMember(t, registry, "tally_calls_total"), 1)
	require.Empty(t, byMember(t, registry, "tally_messages"))
	r.Await("the node warns of it", func() bool { return r.Log.Count("clashes", "tally_messages") == 1 })
}

func TestAMemberThatIsSentASnapshotRepeatsNothingAndHasTheGauge(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		r := inMemory(t, vfs.NewMem(), registry)
		s := r.Dial(r.Clients)
		call(t, s, 1, nil)
		behind := leaderOf(r)
		r.Stop(behind)
		for range 4 {
			call(t, s, 10, make([]byte, 8<<10))
			_, err := client.Snapshot(r.Ctx, r.Clients)
			require.NoError(t, err)
			time.Sleep(5 * time.Second)
		}
		r.Start(behind)
		r.Await("it has the gauge", func() bool { return byMember(t, registry, "tally_messages")[behind] == 41 })
		require.Zero(t, byMember(t, registry, "tally_message_bytes")[behind])
		r.Stop(r.Members()...)
		require.Equal(t, 1, r.Log.Count("tally starts", fmt.Sprint("member=", behind), "messages=41"), "a new instance has loaded the snapshot")
		require.Empty(t, missing(t, r.Log.String(), 41))
		require.Zero(t, r.Log.Count("clashes"))
	})
}
