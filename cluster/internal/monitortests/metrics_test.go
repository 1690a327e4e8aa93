package monitortests

import (
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

var sampleLine = regexp.MustCompile(`(?m)^(lockstep_\w+)\{.*\} (\S+)$`)

// scrape has the last bucket of each histogram.
func (r *rig) scrape(id cluster.MemberID) map[string]float64 {
	r.T.Helper()
	a, values := r.get(id, "metrics"), map[string]float64{}
	require.Equal(r.T, http.StatusOK, a.status)
	for _, match := range sampleLine.FindAllStringSubmatch(a.body, -1) {
		value, err := strconv.ParseFloat(match[2], 64)
		require.NoError(r.T, err)
		values[match[1]] = value
	}
	return values
}

func TestMetricsFollowWhatANodeDoes(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 1).start()
	r.Clients.Session.DisconnectTimeout = patience
	s := r.Dial(r.Clients)
	r.call(s, "one", "two", "timer")
	r.query("anything")
	image, err := client.Snapshot(r.Ctx, r.Clients)
	require.NoError(t, err)
	r.quirks[1].noImages.Store(true)
	_, err = client.Snapshot(r.Ctx, r.Clients)
	require.Error(t, err)

	const held = 50 * time.Millisecond
	before, arrivals, release := r.scrape(1), r.quirks[1].arrivals.Load(), r.hold(1)
	_, err = s.Send(r.Ctx, make([]byte, 5000)) // its reply is never received, and so never acked
	require.NoError(t, err)
	r.Await("the hook has begun", func() bool { return r.quirks[1].arrivals.Load() > arrivals })
	begun := time.Now()
	r.Await("it has taken some time", func() bool { return time.Since(begun) > held })
	release()
	require.NoError(t, s.Flush(r.Ctx))
	r.Await("the outbox holds the reply", func() bool { m := r.scrape(1); return m["lockstep_outbox_bytes"] >= 5000 && m["lockstep_ready"] == 1 })

	m := r.scrape(1)
	for name, want := range map[string]float64{
		"is_leader": 1, "has_leader": 1, "suspended": 0, "members": 1, "voters": 1, "elections_total": 1, "first_position": 1,
		"messages_total": 4, "sessions": 1, "timers": 1, "query_seconds_count": 1, "disk_low": 0, "disk_min_free_bytes": 512 << 20,
		"snapshot_position": float64(image), "snapshot_seconds_count": 2, "snapshot_failures_total": 1,
	} {
		assert.Contains(t, m, "lockstep_"+name)
		assert.InDelta(t, want, m["lockstep_"+name], 0, name)
	}
	for _, name := range []string{"term", "connections", "snapshot_bytes", "disk_free_bytes", "commit_seconds_sum", "fsync_seconds_sum"} {
		assert.Positive(t, m["lockstep_"+name], name)
	}
	for _, name := range []string{"commit_position", "applied_position", "commit_seconds_count", "fsync_seconds_count", "hook_seconds_count"} {
		assert.Greater(t, m["lockstep_"+name], before["lockstep_"+name], name)
	}
	assert.Greater(t, m["lockstep_hook_seconds_sum"]-before["lockstep_hook_seconds_sum"], held.Seconds())
	assert.Greater(t, m["lockstep_replay_bytes"], 5000.0)
	assert.Greater(t, m["lockstep_log_bytes"], m["lockstep_replay_bytes"])
	assert.NotContains(t, m, "lockstep_certificate_expiry_timestamp_seconds")
}

// readyOn lists the nodes on a registry, as cluster/member.
func readyOn(t *testing.T, registry prometheus.Gatherer) (nodes []string) {
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if labels := metric.GetLabel(); family.GetName() == "lockstep_ready" {
				nodes = append(nodes, labels[0].GetValue()+"/"+labels[1].GetValue())
			}
		}
	}
	return nodes
}

func TestNodesShareARegistryAndLeaveItWhenTheyStop(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "profit", Help: "The embedder's own"}))
	pair, lone := newRig(t, cluster.Init, 2), newRig(t, cluster.Init, 1)
	pair.Configs[1].Metrics, pair.Configs[2].Metrics, lone.Configs[1].Metrics = registry, registry, registry
	lone.Configs[1].HTTPAddress = ""
	pair.start()
	lone.start()
	all := []string{pair.Clients.Cluster + "/1", pair.Clients.Cluster + "/2", lone.Clients.Cluster + "/1"}
	require.ElementsMatch(t, all, readyOn(t, registry))

	own := pair.get(1, "metrics").body
	require.Contains(t, own, "go_goroutines")
	require.NotContains(t, own, "profit")
	require.NotContains(t, own, `member="2"`)

	require.NoError(t, pair.Nodes[2].Close())
	require.ElementsMatch(t, []string{all[0], all[2]}, readyOn(t, registry))
	require.NoError(t, pair.TryStart(2))
	require.ElementsMatch(t, all, readyOn(t, registry))

	twin := newRig(t, cluster.Init, 1)
	*twin.Configs[1] = cluster.Config{Cluster: lone.Clients.Cluster, Dir: t.TempDir(), Metrics: registry}
	require.ErrorContains(t, twin.TryStart(1), "no other node on the registry")
	require.ElementsMatch(t, all, readyOn(t, registry), "a node that is refused takes nobody's metrics away")

	require.NoError(t, lone.Nodes[1].Close())
	lone.Configs[1].HTTPAddress = pair.Configs[1].HTTPAddress
	require.ErrorContains(t, lone.TryStart(1), "http_address")
	require.ElementsMatch(t, all[:2], readyOn(t, registry), "a start that fails leaves none behind")
}

func TestTheMetricsFollowPrometheusConventions(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewPedanticRegistry()
	r := newRig(t, cluster.InitTLS, 1)
	r.Configs[1].Metrics = registry
	r.start()
	families, err := registry.Gather()
	require.NoError(t, err)
	problems, err := promlint.NewWithMetricFamilies(families).Lint()
	require.NoError(t, err)
	require.Empty(t, problems)
}
