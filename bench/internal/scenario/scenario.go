// Package scenario measures what a steady load cannot show: failover, snapshots, replay, and memory.
// Each scenario has a cluster of three node processes, and checks every reply. Each result encodes as
// JSON, and its String is a summary.
package scenario

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/harness/machine"
	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const (
	nodes = 3
	// pollInterval is the pause between two checks of something that is cheap to check.
	pollInterval = 5 * time.Millisecond
)

// Setting is what every scenario needs. NodeLog may be nil.
type Setting struct {
	Workload          harness.Workload
	Dir               string
	Progress, NodeLog io.Writer
}

// Conditions head every result.
type Conditions struct {
	Machine      machine.Description `json:"machine"`
	Workload     string              `json:"workload"`
	PayloadBytes int                 `json:"payload_bytes"`
}

func (s Setting) conditions() Conditions {
	return Conditions{Machine: machine.Describe(s.Dir), Workload: s.Workload.Name, PayloadBytes: s.Workload.PayloadBytes}
}

func (c Conditions) heading() string {
	return fmt.Sprintf("Machine: %v\nWorkload: %s of %d B, %d nodes\n", c.Machine, c.Workload, c.PayloadBytes, nodes)
}

func (s Setting) withCluster(ctx context.Context, config testbed.Config, use func(*testbed.Cluster) error) error {
	config.Dir, config.Nodes, config.ServiceName, config.Log = s.Dir, nodes, s.Workload.Name, s.NodeLog
	bed, err := testbed.Start(ctx, config)
	if err != nil {
		return err
	}
	return errors.Join(use(bed), bed.Close())
}

// underLoad loads the cluster on one session for as long as during runs. If the load fails, so does
// every wait on the cluster.
func (s Setting) underLoad(bed *testbed.Cluster, plan load.Plan, during func(*load.Run) error) (load.Result, error) {
	plan.Duration = load.UntilStopped
	if err := plan.Validate(1); err != nil {
		return load.Result{}, err
	}
	sources, err := load.Dial(bed.Context(), bed.ClientConfig(), 1, s.Workload.Generator)
	if err != nil {
		return load.Result{}, err
	}
	run := load.Start(bed.Context(), sources, plan)
	go func() {
		if _, err := run.Wait(); err != nil {
			bed.Fail(err)
		}
	}()
	if err := during(run); err != nil {
		bed.Fail(err)
	}
	run.Stop()
	result, err := run.Wait()
	if cause := context.Cause(bed.Context()); cause != nil {
		return result, cause
	}
	return result, err
}

// sleep and awaitAnswers return the run's error if it ends meanwhile.
func sleep(run *load.Run, d time.Duration) (err error) {
	if !run.Sleep(d) {
		_, err = run.Wait()
	}
	return err
}

func awaitAnswers(run *load.Run, total int64) (err error) {
	for err == nil && run.Answered() < total {
		err = sleep(run, pollInterval)
	}
	return err
}

func aFollower(status client.ClusterStatus) client.MemberID { return status.Leader%nodes + 1 }

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// megabytes are of a million bytes.
func megabytes(bytes int64) float64 { return math.Round(float64(bytes)/1e5) / 10 }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
