package scenario

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// quietTime, or up to twice that, passes before each fault or handover, so that they fall at any phase of the nodes' timers.
const quietTime = 250 * time.Millisecond

// LeaderChanges is a measurement of some changes of leader.
type LeaderChanges struct {
	Conditions
	Rate int `json:"rate"`
	ClientGaps
}

// ClientGaps has, for each change of leader, the longest time in which the client got no reply.
type ClientGaps struct {
	P50  float64   `json:"p50_ms"`
	Max  float64   `json:"max_ms"`
	Gaps []float64 `json:"gaps_ms"`
	// Messages were each answered once and in order, on one session that lasted through all the changes.
	Messages int64 `json:"messages"`
}

// changeLeader makes one change of leader. It returns the client's gap, and the nodes concerned for a line of progress.
type changeLeader func(*testbed.Cluster, *load.Run) (gap time.Duration, who string, err error)

// measureLeaderChanges calls change count times, under an open loop. kind names a change in messages.
func (s Setting) measureLeaderChanges(ctx context.Context, config testbed.Config, kind string, count, rate int, change changeLeader) (LeaderChanges, error) {
	result := LeaderChanges{Conditions: s.conditions(), Rate: rate}
	err := s.withCluster(ctx, config, func(bed *testbed.Cluster) error {
		loaded, err := s.underLoad(bed, load.Plan{Rate: rate}, func(run *load.Run) error {
			for i := 1; i <= count; i++ {
				if err := sleep(run, quietTime+rand.N(quietTime)); err != nil {
					return err
				}
				gap, who, err := change(bed, run)
				if err != nil {
					return fmt.Errorf("%s %d: %w", kind, i, err)
				}
				result.Gaps = append(result.Gaps, milliseconds(gap))
				fmt.Fprintf(s.Progress, "%s %d of %d, %s: no reply for %v\n", kind, i, count, who, gap.Round(100*time.Microsecond))
			}
			return nil
		})
		result.Messages = loaded.Total
		return err
	})
	if err == nil {
		result.P50, result.Max = median(result.Gaps), slices.Max(result.Gaps)
	}
	return result, err
}

// gapAround is the longest time without a reply, from before a change of leader until the new one answers.
func gapAround(run *load.Run, change func() error) (time.Duration, error) {
	// A gap is counted from one answer to the next, so there must have been one.
	if err := awaitAnswers(run, run.Answered()+1); err != nil {
		return 0, err
	}
	run.TakeLongestGap()
	if err := change(); err != nil {
		return 0, err
	}
	// Replies may still be on their way from the old leader, but none to a message that is due only now.
	err := awaitAnswers(run, run.Due()+1)
	return run.TakeLongestGap(), err
}

// HandoverResult is the result of Handover.
type HandoverResult struct {
	LeaderChanges
	Handovers int `json:"handovers"`
}

// Handover has the leader hand over under an open loop, handovers times. One that is declined fails the run.
func Handover(ctx context.Context, s Setting, handovers, rate int) (HandoverResult, error) {
	changes, err := s.measureLeaderChanges(ctx, testbed.Config{}, "handover", handovers, rate, transferLeader)
	return HandoverResult{changes, handovers}, err
}

func transferLeader(bed *testbed.Cluster, run *load.Run) (gap time.Duration, who string, err error) {
	var handover client.Handover
	gap, err = gapAround(run, func() (err error) {
		handover, err = client.TransferLeader(bed.Context(), bed.ClientConfig(), 0)
		return err
	})
	return gap, fmt.Sprintf("node %d to %d", handover.From, handover.To), err
}

func (r HandoverResult) String() string {
	return r.heading() + fmt.Sprintf("The client's gap over %d handovers under %d messages/s: median %.1f ms, worst %.1f ms\n"+
		"All %d messages were answered once and in order.\n", r.Handovers, r.Rate, r.P50, r.Max, r.Messages)
}
