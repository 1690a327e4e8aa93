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

// calm, or up to twice that, passes before each kill or handover, so that they fall at any phase of the nodes' timers.
const calm = 250 * time.Millisecond

// FailoverResult has, for each kill, the longest time in which the client got no reply.
type FailoverResult struct {
	Conditions
	Rate  int       `json:"rate"`
	Kills int       `json:"kills"`
	P50   float64   `json:"p50_ms"`
	Max   float64   `json:"max_ms"`
	Gaps  []float64 `json:"gaps_ms"`
	// Messages were each answered once and in order, on one session that lasted through all the kills.
	Messages int64 `json:"messages"`
}

// Failover kills the leader under an open loop, restarts it and lets it catch up, kills times.
func Failover(ctx context.Context, s Setting, kills, rate int) (FailoverResult, error) {
	result := FailoverResult{Conditions: s.conditions(), Rate: rate, Kills: kills}
	err := s.withCluster(ctx, testbed.Config{}, func(bed *testbed.Cluster) error {
		loaded, err := s.underLoad(bed, load.Plan{Rate: rate}, func(run *load.Run) error {
			for kill := 1; kill <= kills; kill++ {
				leader, gap, err := failOver(bed, run)
				if err != nil {
					return fmt.Errorf("kill %d: %w", kill, err)
				}
				result.Gaps = append(result.Gaps, milliseconds(gap))
				fmt.Fprintf(s.Progress, "kill %d of %d, node %d: no reply for %v\n", kill, kills, leader, gap.Round(time.Millisecond))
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

func failOver(bed *testbed.Cluster, run *load.Run) (killed client.MemberID, gap time.Duration, err error) {
	if err := sleep(run, calm+rand.N(calm)); err != nil {
		return 0, 0, err
	}
	before, err := bed.Settle()
	if err != nil {
		return 0, 0, err
	}
	gap, err = gapAround(run, func() error {
		bed.Processes()[before.Leader-1].Kill()
		return nil
	})
	if err != nil {
		return 0, 0, err
	}
	if err := bed.Restart(before.Leader, 0); err != nil {
		return 0, 0, err
	}
	_, err = bed.Settle()
	return before.Leader, gap, err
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

func (r FailoverResult) String() string {
	return r.heading() + fmt.Sprintf("The client's gap over %d kills of the leader under %d messages/s: median %.0f ms, worst %.0f ms\n"+
		"All %d messages were answered once and in order.\n", r.Kills, r.Rate, r.P50, r.Max, r.Messages)
}
