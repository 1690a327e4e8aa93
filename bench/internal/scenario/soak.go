package scenario

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// SoakResult is the course of a long closed loop. Its lists by node hold member i at index i-1.
type SoakResult struct {
	Conditions
	InFlight          int          `json:"in_flight"`
	MessagesPerSecond float64      `json:"messages_per_second"`
	MaxGap            float64      `json:"max_gap_ms"`
	Elections         int64        `json:"elections"`
	Nodes             []SoakNode   `json:"nodes"`
	Samples           []SoakSample `json:"samples"`
}

// SoakNode has the highest sample of each quarter of the run. A figure that levels off stops rising
// from one quarter to the next.
type SoakNode struct {
	// PeakMemory also covers the time between samples.
	PeakMemory float64    `json:"peak_memory_mb"`
	Memory     [4]float64 `json:"memory_mb_by_quarter"`
	Disk       [4]float64 `json:"disk_mb_by_quarter"`
}

// SoakSample is one moment, and the throughput since the one before.
type SoakSample struct {
	Seconds           float64   `json:"seconds"`
	MessagesPerSecond float64   `json:"messages_per_second"`
	Memory            []float64 `json:"memory_mb"`
	Disk              []float64 `json:"disk_mb"`
}

// Soak takes samples, four at least, of each node's resident memory and file sizes under a closed loop.
func Soak(ctx context.Context, s Setting, inFlight int, duration time.Duration, samples int) (SoakResult, error) {
	r := SoakResult{Conditions: s.conditions(), InFlight: inFlight, Nodes: make([]SoakNode, nodes)}
	err := s.withCluster(ctx, testbed.Config{}, func(bed *testbed.Cluster) error {
		before, err := bed.Settle()
		if err != nil {
			return err
		}
		loaded, err := s.underLoad(bed, load.Plan{InFlight: inFlight}, func(run *load.Run) error {
			var then time.Duration
			var answeredThen int64
			for i := range samples {
				if err := sleep(run, duration/time.Duration(samples)*time.Duration(i+1)-run.Now()); err != nil {
					return err
				}
				now, answered := run.Now(), run.Answered()
				sample := SoakSample{Seconds: milliseconds(now) / 1000, MessagesPerSecond: math.Round(float64(answered-answeredThen) / (now - then).Seconds())}
				if err := r.add(bed, sample, 4*i/samples); err != nil {
					return err
				}
				then, answeredThen, r.MaxGap = now, answered, max(r.MaxGap, milliseconds(run.TakeLongestGap()))
				fmt.Fprintln(s.Progress, r.Samples[i])
			}
			return nil
		})
		if err != nil {
			return err
		}
		after, err := bed.Settle()
		r.MessagesPerSecond, r.Elections = math.Round(loaded.PerSecond()), testbed.Term(after)-testbed.Term(before)
		return err
	})
	return r, err
}

func (r *SoakResult) add(bed *testbed.Cluster, sample SoakSample, quarter int) error {
	for i, p := range bed.Processes() {
		usage, err := p.Usage()
		if err != nil {
			return err
		}
		disk, err := bed.DiskBytes(client.MemberID(i + 1))
		if err != nil {
			return err
		}
		sample.Memory, sample.Disk = append(sample.Memory, megabytes(usage.Memory)), append(sample.Disk, megabytes(disk))
		node := &r.Nodes[i]
		node.PeakMemory = max(node.PeakMemory, megabytes(usage.PeakMemory))
		node.Memory[quarter], node.Disk[quarter] = max(node.Memory[quarter], sample.Memory[i]), max(node.Disk[quarter], sample.Disk[i])
	}
	r.Samples = append(r.Samples, sample)
	return nil
}

func (s SoakSample) String() string {
	return fmt.Sprintf("%6.1f s %9.0f messages/s, memory %4.0f MB, disk %5.0f MB", s.Seconds, s.MessagesPerSecond, s.Memory, s.Disk)
}

func (r SoakResult) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s%.0f s with %d in flight: %.0f messages/s, longest gap between replies %.0f ms, %d elections\n"+
		"The highest sample in each quarter of the run:\n",
		r.heading(), r.Samples[len(r.Samples)-1].Seconds, r.InFlight, r.MessagesPerSecond, r.MaxGap, r.Elections)
	for i, node := range r.Nodes {
		fmt.Fprintf(&text, "  node %d: memory %4.0f MB (peak %.0f), disk %5.0f MB\n", i+1, node.Memory, node.PeakMemory, node.Disk)
	}
	return text.String()
}
