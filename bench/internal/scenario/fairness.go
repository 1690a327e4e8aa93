package scenario

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
)

// Floods are the neighbours that a lone client is measured beside.
func Floods() []Flood {
	return []Flood{{Name: "none"}, {Name: "small", Clients: 1, PayloadBytes: 64}, {Name: "large", Clients: 16, PayloadBytes: 1 << 20}}
}

// FairnessPlan sizes the fairness scenario. The times are those of each flood.
type FairnessPlan struct {
	Floods           []Flood
	Warmup, Duration time.Duration
	LinkDelay        time.Duration
}

// FairnessResult is the result of Fairness.
type FairnessResult struct {
	Conditions
	Rows []FairnessRow `json:"rows"`
}

// FairnessRow has the lone client's latency beside one flood, and the throughput of all the flooders.
type FairnessRow struct {
	Flood
	P50              float64 `json:"p50_us"`
	P99              float64 `json:"p99_us"`
	Messages         int64   `json:"messages"`
	FloodPerSecond   float64 `json:"flood_messages_per_second"`
	FloodMBPerSecond float64 `json:"flood_mb_per_second"`
}

// Fairness measures a client with one message in flight beside each flood in turn, on one cluster.
func Fairness(ctx context.Context, s Setting, plan FairnessPlan) (FairnessResult, error) {
	r := FairnessResult{Conditions: s.conditions()}
	if s.Workload.Name == "exchange" {
		return r, errors.New("the flooders need a service that echoes, which the exchange does not")
	}
	err := s.withCluster(ctx, testbed.Config{LinkDelay: plan.LinkDelay}, func(bed *testbed.Cluster) error {
		for _, flood := range plan.Floods {
			row, err := s.loneClient(bed, flood, plan)
			if err != nil {
				return fmt.Errorf("flood %q: %w", flood.Name, err)
			}
			r.Rows = append(r.Rows, row)
			fmt.Fprintln(s.Progress, row)
		}
		return nil
	})
	return r, err
}

func (s Setting) loneClient(bed *testbed.Cluster, flood Flood, plan FairnessPlan) (FairnessRow, error) {
	row := FairnessRow{Flood: flood}
	if _, err := bed.Settle(); err != nil {
		return row, err
	}
	perSecond, err := flood.beside(bed.ClientConfig(), plan.Warmup, func() error {
		lone, err := s.underLoad(bed, load.Plan{InFlight: 1, Warmup: plan.Warmup}, func(run *load.Run) error {
			return sleep(run, plan.Warmup+plan.Duration)
		})
		if err == nil {
			percentile := func(p float64) float64 { return math.Ceil(float64(lone.Latency.ValueAtPercentile(p)) / 1000) }
			row.P50, row.P99, row.Messages = percentile(50), percentile(99), lone.Latency.TotalCount()
		}
		return err
	})
	row.FloodPerSecond, row.FloodMBPerSecond = math.Round(perSecond), megabytes(int64(perSecond*float64(flood.PayloadBytes)))
	return row, err
}

func (r FairnessRow) String() string {
	latency := fmt.Sprintf("p50 %.2f ms, p99 %.2f ms, over %d messages", r.P50/1000, r.P99/1000, r.Messages)
	if r.Clients == 0 {
		return "Alone: " + latency
	}
	return fmt.Sprintf("Beside %d flooding with %d B: %s; the flood had %.0f messages/s, %.1f MB/s",
		r.Clients, r.PayloadBytes, latency, r.FloodPerSecond, r.FloodMBPerSecond)
}

func (r FairnessResult) String() string {
	var text strings.Builder
	text.WriteString(r.heading() + "A client with one message in flight:\n")
	for _, row := range r.Rows {
		fmt.Fprintln(&text, row)
	}
	return text.String()
}
