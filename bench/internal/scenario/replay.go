package scenario

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// ReplayPlan sizes the replay scenario.
type ReplayPlan struct {
	// LogBytes is how many bytes of payload the log is to hold, at least.
	LogBytes int64
	Restarts int
	// Peak is the closed loop that measures the live peak. Its depth also fills the log.
	Peak load.Plan
}

// ReplayResult has medians over the restarts.
type ReplayResult struct {
	Conditions
	Messages int64   `json:"messages"`
	LivePeak float64 `json:"live_peak_messages_per_second"`
	// PerSecond is over the time from starting the process until its service has had the last message.
	PerSecond float64 `json:"messages_per_second"`
	Ratio     float64 `json:"ratio"`
	// ApplyingPerSecond leaves out the time before the service's first message.
	ApplyingPerSecond float64   `json:"applying_messages_per_second"`
	ApplyingRatio     float64   `json:"applying_ratio"`
	FirstMessage      []float64 `json:"first_message_ms"`
	CaughtUp          []float64 `json:"caught_up_ms"`
}

// Replay kills a follower of an idle cluster and times its restart. Snapshots are off, so that it
// replays a known number of messages. That also stops segments being reused, which slows a cluster, so
// the live peak is measured on another with default settings.
func Replay(ctx context.Context, s Setting, plan ReplayPlan) (ReplayResult, error) {
	r := ReplayResult{Conditions: s.conditions()}
	err := s.withCluster(ctx, testbed.Config{}, func(bed *testbed.Cluster) error {
		// A window with no answer in it measures nothing, so it is widened. A cluster that stays silent fails the run.
		for peak := plan.Peak; r.LivePeak == 0; peak.Duration = max(2*peak.Duration, time.Millisecond) {
			live, err := s.underLoad(bed, peak, func(run *load.Run) error { return sleep(run, peak.Warmup+peak.Duration) })
			if err != nil {
				return err
			}
			r.LivePeak = math.Ceil(live.PerSecond())
		}
		return nil
	})
	if err != nil {
		return r, err
	}
	fmt.Fprintf(s.Progress, "live peak: %.0f messages/s\n", r.LivePeak)
	err = s.withCluster(ctx, testbed.Config{SnapshotBytes: math.MaxInt64}, func(bed *testbed.Cluster) error {
		filled, err := s.underLoad(bed, load.Plan{InFlight: plan.Peak.InFlight}, func(run *load.Run) error {
			return awaitAnswers(run, plan.LogBytes/int64(max(s.Workload.PayloadBytes, 1))+1)
		})
		r.Messages = filled.Total
		for err == nil && len(r.CaughtUp) < plan.Restarts {
			err = r.restart(bed)
			if err == nil {
				fmt.Fprintf(s.Progress, "replayed %d messages in %.0f ms\n", r.Messages, r.CaughtUp[len(r.CaughtUp)-1])
			}
		}
		return err
	})
	if err == nil {
		r.summarize()
	}
	return r, err
}

func (r *ReplayResult) restart(bed *testbed.Cluster) error {
	status, err := bed.Settle()
	if err != nil {
		return err
	}
	id := aFollower(status)
	bed.Processes()[id-1].Kill()
	if err := bed.Restart(id, r.Messages); err != nil {
		return err
	}
	committed := status.Members[status.Leader-1].CommitPosition
	if _, err := bed.Await("the restarted node to catch up", func(status client.ClusterStatus) bool {
		return status.Members[id-1].AppliedPosition >= committed
	}); err != nil {
		return err
	}
	first, last, err := bed.Processes()[id-1].Timed()
	if err != nil {
		return err
	}
	if last == 0 {
		return fmt.Errorf("node %d has applied position %d, but its service has had fewer than the %d messages before it", id, committed, r.Messages)
	}
	r.FirstMessage, r.CaughtUp = append(r.FirstMessage, milliseconds(first)), append(r.CaughtUp, milliseconds(last))
	return nil
}

func (r *ReplayResult) summarize() {
	applying := make([]float64, len(r.CaughtUp))
	for i := range applying {
		applying[i] = max(r.CaughtUp[i]-r.FirstMessage[i], milliseconds(time.Microsecond))
	}
	r.PerSecond = math.Round(float64(r.Messages) / median(r.CaughtUp) * 1000)
	r.ApplyingPerSecond = math.Round(float64(r.Messages) / median(applying) * 1000)
	r.Ratio, r.ApplyingRatio = r.PerSecond/r.LivePeak, r.ApplyingPerSecond/r.LivePeak
}

func (r ReplayResult) String() string {
	return r.heading() + fmt.Sprintf("Live peak: %.0f messages/s\n"+
		"Replay of %d messages, from the start of the process to the last of them: %.0f ms, %.0f messages/s\n"+
		"From the service's first message, at %.0f ms: %.0f messages/s\n"+
		"The first figure includes starting the process, opening its stores, recovering the log after SIGKILL and rejoining.\n"+
		"The page cache is not emptied.\n",
		r.LivePeak, r.Messages, median(r.CaughtUp), r.PerSecond, median(r.FirstMessage), r.ApplyingPerSecond)
}
