package harness

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/harness/report"
	"github.com/lockstep-rsm/lockstep/bench/internal/load"
)

// Layout is where the nodes run.
type Layout string

// The layouts.
const (
	// Processes gives each node a process of its own. It needs ServeNode.
	Processes Layout = "processes"
	// Single runs the nodes in the process of the client.
	Single Layout = "single"

	running Layout = "running"
)

const (
	maxNodes = 9
	// sessionTurn, for each session, is the least warm-up and the least duration. Thousands of sessions
	// take that long to get going, and to be served a few times each.
	sessionTurn = 150 * time.Microsecond
	fewSessions = 100
)

// Case is one row of a report. Exactly one of InFlight and Rate is set, and is the total over all sessions.
type Case struct {
	Workload Workload
	// InFlight makes a closed loop, which sends a message for each one answered.
	InFlight int
	// Rate makes an open loop of this many messages a second, each timed from when it was due.
	Rate int
	// Sessions is 1 by default.
	Sessions int
	// Nodes is 3 by default.
	Nodes int
	// Layout is Processes by default.
	Layout Layout
	// TLS turns on TLS and authentication, for the clients and between the nodes.
	TLS bool
	// LinkDelay is added to each round trip between two members, half in each direction. Clients have none.
	LinkDelay time.Duration
	// Spin has the nodes and the client poll instead of sleeping.
	Spin bool
	// Unconfirmed sets ignore_divergence, so that replies leave before a majority has confirmed them.
	Unconfirmed bool
	// Archive gives the nodes an archive, in a directory beside their own.
	Archive bool
}

func (c Case) withDefaults() Case {
	c.Sessions, c.Nodes, c.Layout = cmp.Or(c.Sessions, 1), cmp.Or(c.Nodes, 3), cmp.Or(c.Layout, Processes)
	return c
}

func (c Case) validate(o Options) error {
	switch {
	case c.Workload.Name == "" || c.Workload.Generator == nil:
		return errors.New("a workload needs a name and a generator")
	case c.Workload.Service == nil && o.Cluster == nil:
		return fmt.Errorf("workload %q has no service, and no running cluster is given", c.Workload.Name)
	case c.Layout != Processes && c.Layout != Single:
		return fmt.Errorf("the layout is %q or %q, not %q", Processes, Single, c.Layout)
	case c.Nodes < 1 || c.Nodes > maxNodes:
		return fmt.Errorf("a cluster has 1 to %d nodes, not %d", maxNodes, c.Nodes)
	case c.LinkDelay < 0:
		return fmt.Errorf("a link's delay must not be negative, as %v is", c.LinkDelay)
	case o.Cluster != nil && (c.LinkDelay > 0 || c.Spin || c.Unconfirmed || c.Archive):
		return errors.New("a running cluster has its own links and settings")
	}
	return c.plan(o).Validate(c.Sessions)
}

func (c Case) plan(o Options) load.Plan {
	plan := load.Plan{InFlight: c.InFlight, Rate: c.Rate, Warmup: o.Warmup, Duration: o.Duration}
	if least := time.Duration(c.Sessions) * sessionTurn; c.Sessions > fewSessions {
		plan.Warmup, plan.Duration = max(plan.Warmup, least), max(plan.Duration, least)
	}
	return plan
}

func (c Case) sharesCluster(other Case) bool {
	return c.Workload.Name == other.Workload.Name && c.Nodes == other.Nodes && c.Layout == other.Layout && c.TLS == other.TLS &&
		c.LinkDelay == other.LinkDelay && c.System() == other.System()
}

// System is the name under which a report has the case: "lockstep", and the settings that are not the default.
func (c Case) System() string {
	system := report.Lockstep
	if c.Spin {
		system += "-spin"
	}
	if c.Unconfirmed {
		system += "-unconfirmed"
	}
	if c.Archive {
		system += "-archive"
	}
	return system
}

func (c Case) setup() report.Setup {
	return report.Setup{
		System: c.System(), Layout: string(c.Layout), Workload: c.Workload.Name, Nodes: c.Nodes, Sessions: c.Sessions,
		PayloadBytes: c.Workload.PayloadBytes, InFlight: c.InFlight, Rate: c.Rate, TLS: c.TLS,
		LinkDelay: float64(c.LinkDelay) / float64(time.Millisecond),
	}
}
