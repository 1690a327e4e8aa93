package harness

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep/bench/harness/report"
	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// target is a cluster to load. bed is nil if someone else runs it.
type target struct {
	clients client.Config
	bed     *testbed.Cluster
}

// trial writes profiles if it is given the start of their paths.
func (t target) trial(ctx context.Context, c Case, plan load.Plan, profilePrefix string) (report.Trial, error) {
	before, err := t.settle(ctx)
	if err != nil {
		return report.Trial{}, err
	}
	sources, err := load.Dial(ctx, leaderFirst(t.clients, before), c.Sessions, c.Workload.Generator)
	if err != nil {
		return report.Trial{}, err
	}
	run := load.Start(ctx, sources, plan)
	cpu, probeErr := t.probes(c.Layout, before.Leader).watch(run, plan, profilePrefix)
	result, err := run.Wait()
	if err != nil {
		return report.Trial{}, err
	}
	after, err := client.Status(ctx, t.clients)
	return report.Trial{
		MessagesPerSecond: result.PerSecond(), Latency: result.Latency, CPU: cpu,
		Elections: testbed.Term(after) - testbed.Term(before),
	}, errors.Join(probeErr, err)
}

// settle keeps a follower's backlog from one trial out of the next.
func (t target) settle(ctx context.Context) (client.ClusterStatus, error) {
	if t.bed == nil {
		return client.Status(ctx, t.clients)
	}
	return t.bed.Settle()
}

// leaderFirst spares thousands of sessions a redirect each.
func leaderFirst(config client.Config, status client.ClusterStatus) client.Config {
	for _, m := range status.Members {
		if m.ID == status.Leader && slices.Contains(config.Addresses, m.Address) {
			config.Addresses = append([]string{m.Address}, config.Addresses...)
		}
	}
	return config
}

func (r *runner) profilePrefix(c Case) string {
	if r.ProfileDir == "" {
		return ""
	}
	shape := fmt.Sprintf("inflight%d", c.InFlight)
	if c.Rate > 0 {
		shape = fmt.Sprintf("rate%d", c.Rate)
	}
	if c.TLS {
		shape += "-tls"
	}
	if c.LinkDelay > 0 {
		shape += fmt.Sprintf("-delay%v", c.LinkDelay)
	}
	shape += strings.TrimPrefix(c.System(), report.Lockstep)
	return filepath.Join(r.ProfileDir, fmt.Sprintf("%s-%dB-%s-sessions%d-nodes%d-round%d-",
		url.PathEscape(c.Workload.Name), c.Workload.PayloadBytes, shape, c.Sessions, c.Nodes, r.round))
}
