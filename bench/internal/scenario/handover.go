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

// HandoverResult has, for each handover, the longest time in which the client got no reply.
type HandoverResult struct {
	Conditions
	Rate      int       `json:"rate"`
	Handovers int       `json:"handovers"`
	P50       float64   `json:"p50_ms"`
	Max       float64   `json:"max_ms"`
	Gaps      []float64 `json:"gaps_ms"`
	// Messages were each answered once and in order, on one session that lasted through all the handovers.
	Messages int64 `json:"messages"`
}

// Handover has the leader hand over under an open loop, again and again. One that is declined fails the run.
func Handover(ctx context.Context, s Setting, handovers, rate int) (HandoverResult, error) {
	result := HandoverResult{Conditions: s.conditions(), Rate: rate, Handovers: handovers}
	err := s.withCluster(ctx, testbed.Config{}, func(bed *testbed.Cluster) error {
		loaded, err := s.underLoad(bed, load.Plan{Rate: rate}, func(run *load.Run) error {
			for i := 1; i <= handovers; i++ {
				if err := sleep(run, calm+rand.N(calm)); err != nil {
					return err
				}
				var handover client.Handover
				gap, err := gapAround(run, func() (err error) {
					handover, err = client.TransferLeader(bed.Context(), bed.ClientConfig(), 0)
					return err
				})
				if err != nil {
					return fmt.Errorf("handover %d: %w", i, err)
				}
				result.Gaps = append(result.Gaps, milliseconds(gap))
				fmt.Fprintf(s.Progress, "handover %d of %d, node %d to %d: no reply for %v\n", i, handovers, handover.From, handover.To, gap.Round(100*time.Microsecond))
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

func (r HandoverResult) String() string {
	return r.heading() + fmt.Sprintf("The client's gap over %d handovers under %d messages/s: median %.1f ms, worst %.1f ms\n"+
		"All %d messages were answered once and in order.\n", r.Handovers, r.Rate, r.P50, r.Max, r.Messages)
}
