package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/harness/machine"
)

const (
	usualPayload = 64
	usualRate    = 100_000
	peakInFlight = 16_384
	maxPayload   = 16 << 20
	// steadyState is enough load for a new cluster to take snapshots and reuse its segments.
	steadyState = 5 * time.Second

	linkDelayUsage = "round trip to add between members, half in each direction; clients have none"
)

// sharedFlags are those of every command that measures.
type sharedFlags struct {
	json, dir string
	nodeLogs  bool
}

func (f *sharedFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.json, "json", "", "write the results as JSON to `FILE`")
	flags.StringVar(&f.dir, "dir", "", "put the nodes' temporary data under `DIR` (default: a temporary directory on a disk)")
	flags.BoolVar(&f.nodeLogs, "node-logs", false, "show what the nodes log")
}

func (f *sharedFlags) dataDir() string { return cmp.Or(f.dir, machine.DataDir()) }

func (f *sharedFlags) nodeLog(cmd *cobra.Command) io.Writer {
	if f.nodeLogs {
		return cmd.ErrOrStderr()
	}
	return nil
}

func workloadNamed(name string, payloadBytes int) (harness.Workload, error) {
	switch {
	case payloadBytes < 0 || payloadBytes > maxPayload:
		return harness.Workload{}, fmt.Errorf("--payload is 0 to %d bytes, not %d", maxPayload, payloadBytes)
	case name == "echo":
		return harness.Echo(payloadBytes), nil
	case name == "publish":
		return publish(payloadBytes), nil
	case name == "exchange":
		return exchange(), nil
	}
	return harness.Workload{}, fmt.Errorf("--workload is echo, publish or exchange, not %q", name)
}

// positive refuses what the harness would take for "use the default".
func positive[T ~int | ~int64](flag string, values ...T) error {
	for _, value := range values {
		if value <= 0 {
			return fmt.Errorf("--%s must be positive, not %v", flag, value)
		}
	}
	return nil
}

func notNegative(flag string, value time.Duration) error {
	if value < 0 {
		return fmt.Errorf("--%s must not be negative, as %v is", flag, value)
	}
	return nil
}
