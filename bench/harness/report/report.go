// Package report sums up benchmark trials, and writes them as a table, as HTML and as SVG plots.
// A Report also encodes as JSON.
package report

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/lockstep-rsm/lockstep/bench/harness/machine"
)

const (
	// Lockstep is the System of this project's own rows, with default settings.
	Lockstep = "lockstep"
	// FloorSystem is the System of a bare loop of write, sync and ack in three processes.
	FloorSystem = "floor"
)

// Report is the outcome of a run. Rows are in the order of their first trials.
type Report struct {
	// Date is when the run began, and Commit is that of the program, if it is known.
	Date   time.Time `json:"date,omitzero"`
	Commit string    `json:"commit,omitempty"`

	Machine machine.Description `json:"machine"`
	Floor   *machine.Floor      `json:"floor,omitempty"`
	Rows    []Row               `json:"rows"`
	// Notes are shown below the table.
	Notes []string `json:"notes,omitempty"`
}

// New begins the report of a run that starts now, and keeps its data under dir.
func New(dir string) *Report {
	return &Report{Date: time.Now().UTC().Truncate(time.Second), Commit: commit(), Machine: machine.Describe(dir)}
}

// Setup says what a row measured. One of InFlight and Rate is set.
type Setup struct {
	System       string `json:"system"`
	Layout       string `json:"layout"`
	Workload     string `json:"workload"`
	Nodes        int    `json:"nodes"`
	Sessions     int    `json:"sessions"`
	PayloadBytes int    `json:"payload_bytes"`
	InFlight     int    `json:"in_flight,omitempty"`
	Rate         int    `json:"rate,omitempty"`
	TLS          bool   `json:"tls,omitempty"`
	// LinkDelay is the round trip that was added between members, in milliseconds.
	LinkDelay float64 `json:"link_delay_ms,omitempty"`
}

// Trial is one measurement.
type Trial struct {
	MessagesPerSecond float64
	// Latency is in nanoseconds.
	Latency *hdrhistogram.Histogram
	// CPU is nil if it was not measured.
	CPU       *CPU
	Elections int64
}

// CPU is user and system time for one message, in nanoseconds. A part that cannot be told apart is 0.
type CPU struct {
	Leader float64 `json:"leader,omitempty"`
	// Follower is the mean of the followers.
	Follower float64 `json:"follower,omitempty"`
	Client   float64 `json:"client,omitempty"`
	// Total is that of all the processes that the harness runs.
	Total float64 `json:"total"`
}

// Row holds the median of each figure over the trials of a setup. Latencies are in microseconds.
type Row struct {
	Setup
	MessagesPerSecond float64 `json:"messages_per_second"`
	P50               float64 `json:"p50_us"`
	P99               float64 `json:"p99_us"`
	P999              float64 `json:"p999_us"`
	// Max is the worst of any trial.
	Max    float64 `json:"max_us"`
	Spread Spread  `json:"spread"`
	CPU    *CPU    `json:"cpu_ns_per_message,omitempty"`
	// Messages, whose latencies were recorded, and Elections are sums over the trials.
	Messages  int64 `json:"messages"`
	Elections int64 `json:"elections,omitempty"`
	Repeats   int   `json:"repeats"`

	trials []Trial
}

// Spread is the lowest and the highest value of any trial.
type Spread struct {
	MessagesPerSecond [2]float64 `json:"messages_per_second"`
	P50               [2]float64 `json:"p50_us"`
	P99               [2]float64 `json:"p99_us"`
}

// Add counts a trial in the row of its setup. It keeps the histogram.
func (r *Report) Add(setup Setup, trial Trial) {
	i := slices.IndexFunc(r.Rows, func(row Row) bool { return row.Setup == setup })
	if i < 0 {
		i, r.Rows = len(r.Rows), append(r.Rows, Row{})
	}
	r.Rows[i] = summarize(setup, append(r.Rows[i].trials, trial))
}

// Merge adds the trials of another report.
func (r *Report) Merge(other *Report) {
	for _, row := range other.Rows {
		for _, trial := range row.trials {
			r.Add(row.Setup, trial)
		}
	}
}

func summarize(setup Setup, trials []Trial) Row {
	row := Row{Setup: setup, Repeats: len(trials), trials: trials}
	row.MessagesPerSecond, row.Spread.MessagesPerSecond = median(trials, func(t Trial) float64 { return math.Round(t.MessagesPerSecond) })
	row.P50, row.Spread.P50 = row.percentile(50)
	row.P99, row.Spread.P99 = row.percentile(99)
	row.P999, _ = row.percentile(99.9)
	var cpus []*CPU
	for _, t := range trials {
		row.Max = max(row.Max, t.percentile(100))
		row.Messages += t.Latency.TotalCount()
		row.Elections += t.Elections
		if t.CPU != nil {
			cpus = append(cpus, t.CPU)
		}
	}
	if len(cpus) > 0 {
		row.CPU = new(CPU)
		row.CPU.Leader, _ = median(cpus, func(c *CPU) float64 { return math.Round(c.Leader) })
		row.CPU.Follower, _ = median(cpus, func(c *CPU) float64 { return math.Round(c.Follower) })
		row.CPU.Client, _ = median(cpus, func(c *CPU) float64 { return math.Round(c.Client) })
		row.CPU.Total, _ = median(cpus, func(c *CPU) float64 { return math.Round(c.Total) })
	}
	return row
}

func (r Row) percentile(p float64) (float64, [2]float64) {
	return median(r.trials, func(t Trial) float64 { return t.percentile(p) })
}

// percentile is in whole microseconds.
func (t Trial) percentile(p float64) float64 {
	return math.Ceil(float64(t.Latency.ValueAtPercentile(p)) / float64(time.Microsecond))
}

func median[T any](items []T, value func(T) float64) (middle float64, extremes [2]float64) {
	n := len(items)
	values := make([]float64, n)
	for i, item := range items {
		values[i] = value(item)
	}
	slices.Sort(values)
	return (values[(n-1)/2] + values[n/2]) / 2, [2]float64{values[0], values[n-1]}
}

func (t Trial) String() string {
	return fmt.Sprintf("%s/s, p50 %s µs, p99 %s µs", grouped(t.MessagesPerSecond), grouped(t.percentile(50)), grouped(t.percentile(99)))
}

func (s Setup) String() string {
	return fmt.Sprintf("%s, %s, %s of %d B, %s, %s, %s%s",
		s.System, s.Layout, s.Workload, s.PayloadBytes, counted(s.Nodes, "node"), counted(s.Sessions, "session"), s.load(), s.ifTLS(", TLS")+s.ifDelayed(", %g ms round trip"))
}

func (s Setup) ifTLS(text string) string {
	if s.TLS {
		return text
	}
	return ""
}

// ifDelayed formats the delay, if there is one.
func (s Setup) ifDelayed(format string) string {
	if s.LinkDelay > 0 {
		return fmt.Sprintf(format, s.LinkDelay)
	}
	return ""
}

func (s Setup) load() string {
	if s.Rate > 0 {
		return grouped(float64(s.Rate)) + "/s"
	}
	return grouped(float64(s.InFlight)) + " in flight"
}
