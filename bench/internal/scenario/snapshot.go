package scenario

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const minSnapshotBytes = 64 << 10

// SnapshotPlan sizes the snapshot scenario.
type SnapshotPlan struct {
	StateBytes int64
	Rate       int
	// Before is roughly how long the load runs until the log's growth causes the snapshot. After is how
	// long it goes on once every member has the image.
	Before, After time.Duration
}

// SnapshotResult covers the whole of the load. Times are from its start.
type SnapshotResult struct {
	Conditions
	StateBytes    int64   `json:"state_bytes"`
	SnapshotBytes int64   `json:"snapshot_bytes"`
	Rate          int     `json:"rate"`
	MaxGap        float64 `json:"max_gap_ms"`
	// MaxGapEnd is accurate to a poll of the members.
	MaxGapEnd   float64 `json:"max_gap_end_ms"`
	P99         float64 `json:"p99_ms"`
	MaxLatency  float64 `json:"max_latency_ms"`
	TermChanged bool    `json:"term_changed"`
	// Leader led at the start. ImageAt says when each member was first seen to have an image.
	Leader  client.MemberID             `json:"leader"`
	ImageAt map[client.MemberID]float64 `json:"image_at_ms"`
}

// Snapshot watches an open loop through an automatic snapshot of a service with much state.
func Snapshot(ctx context.Context, s Setting, plan SnapshotPlan) (SnapshotResult, error) {
	result := SnapshotResult{
		Conditions: s.conditions(), StateBytes: plan.StateBytes, Rate: plan.Rate, ImageAt: map[client.MemberID]float64{},
		SnapshotBytes: max(int64(float64(plan.Rate*s.Workload.PayloadBytes)*plan.Before.Seconds()), minSnapshotBytes),
	}
	config := testbed.Config{SnapshotBytes: result.SnapshotBytes, BallastBytes: plan.StateBytes}
	err := s.withCluster(ctx, config, func(bed *testbed.Cluster) error {
		before, err := bed.Settle()
		if err != nil {
			return err
		}
		result.Leader = before.Leader
		var finished *load.Run
		loaded, err := s.underLoad(bed, load.Plan{Rate: plan.Rate}, func(run *load.Run) error {
			finished = run
			var end time.Duration
			_, err := bed.Await("every member to have an image", func(status client.ClusterStatus) bool {
				result.noteGap(run)
				for _, m := range status.Members {
					if _, seen := result.ImageAt[m.ID]; !seen && m.ImagePosition > 0 {
						result.ImageAt[m.ID], end = milliseconds(run.Now()), run.Now()+plan.After
						fmt.Fprintf(s.Progress, "node %d (%s) has an image after %v\n", m.ID, m.Role, run.Now().Round(time.Millisecond))
					}
				}
				return len(result.ImageAt) == nodes && run.Now() >= end
			})
			return err
		})
		if err != nil {
			return err
		}
		result.noteGap(finished)
		result.P99 = milliseconds(time.Duration(loaded.Latency.ValueAtPercentile(99)))
		result.MaxLatency = milliseconds(time.Duration(loaded.Latency.Max()))
		after, err := bed.Settle()
		result.TermChanged = testbed.Term(after) != testbed.Term(before)
		return err
	})
	return result, err
}

func (r *SnapshotResult) noteGap(run *load.Run) {
	if gap := milliseconds(run.TakeLongestGap()); gap > r.MaxGap {
		r.MaxGap, r.MaxGapEnd = gap, milliseconds(run.Now())
	}
}

func (r SnapshotResult) String() string {
	times, election := slices.Sorted(maps.Values(r.ImageAt)), "The term did not change."
	if r.TermChanged {
		election = "The term changed: there was an election."
	}
	return r.heading() + fmt.Sprintf("An automatic snapshot of %.0f MB under %d messages/s: the first member had it after %.1f s, the last after %.1f s\n"+
		"Longest gap between replies: %.0f ms, ending at %.1f s; latency p99 %.1f ms, max %.1f ms\n%s\n",
		megabytes(r.StateBytes), r.Rate, times[0]/1000, times[len(times)-1]/1000, r.MaxGap, r.MaxGapEnd/1000, r.P99, r.MaxLatency, election)
}
