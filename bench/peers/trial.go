package peers

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	minPayloadBytes = 8 // a message starts with its number
	maxPayloadBytes = 16 << 10
	maxInFlight     = 1 << 16 // the clients keep this many send times
	maxRate         = 100_000_000
	maxLatency      = time.Hour
)

// Trial is one measurement. Load runs through Warmup and Duration without a
// break, and Duration is the measured window.
type Trial struct {
	PayloadBytes int
	// InFlight, if positive, makes the loop closed: a reply releases the next message.
	InFlight int
	// Rate is otherwise the messages per second of an open loop, whose
	// latencies count from the time each message should have been sent.
	Rate             int
	Warmup, Duration time.Duration
}

// Result is what the client saw in a trial's window.
type Result struct {
	// Messages counts the replies that arrived in the window. Each was checked
	// for its order and content.
	Messages int64
	Elapsed  time.Duration
	// Latency is in nanoseconds. In a closed loop it covers the counted replies.
	// In an open loop it covers every message that was due in the window; one
	// that could not even be sent enters with its wait until the trial ended,
	// which is a lower bound.
	Latency *hdrhistogram.Histogram
}

func (t Trial) validate() error {
	switch {
	case t.PayloadBytes < minPayloadBytes || t.PayloadBytes > maxPayloadBytes:
		return fmt.Errorf("payload of %d bytes: want %d to %d", t.PayloadBytes, minPayloadBytes, maxPayloadBytes)
	case t.InFlight > maxInFlight:
		return fmt.Errorf("%d in flight: want at most %d", t.InFlight, maxInFlight)
	case t.InFlight <= 0 && (t.Rate <= 0 || t.Rate > maxRate):
		return fmt.Errorf("open loop at %d messages/s: want 1 to %d", t.Rate, maxRate)
	case t.Warmup < 0 || t.Duration <= 0:
		return fmt.Errorf("warm-up %v and duration %v: want a positive duration and no negative warm-up", t.Warmup, t.Duration)
	}
	return nil
}

func (t Trial) command() string {
	return fmt.Sprintf("run %d %d %d %d %d", t.PayloadBytes, max(t.InFlight, 0), t.Rate, t.Warmup, t.Duration)
}

func decodeResult(text string) (Result, error) {
	var wire struct {
		Messages int64         `json:"messages"`
		Elapsed  time.Duration `json:"elapsed_ns"`
		Latency  [][2]int64    `json:"latency"`
	}
	if err := json.Unmarshal([]byte(text), &wire); err != nil {
		return Result{}, fmt.Errorf("decode the client's result: %w", err)
	}
	if wire.Elapsed <= 0 {
		return Result{}, errors.New("the client's result has no window")
	}
	latency := hdrhistogram.New(1, int64(maxLatency), 3)
	for _, bucket := range wire.Latency {
		value, count := bucket[0], bucket[1]
		if value < 0 || count < 0 {
			return Result{}, fmt.Errorf("the client's result has %d latencies of %d ns", count, value)
		}
		if err := latency.RecordValues(min(value, int64(maxLatency)), count); err != nil {
			return Result{}, fmt.Errorf("decode the client's result: %w", err)
		}
	}
	return Result{Messages: wire.Messages, Elapsed: wire.Elapsed, Latency: latency}, nil
}
