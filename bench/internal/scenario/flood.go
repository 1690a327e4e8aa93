package scenario

import (
	"context"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	floodRole = "bench flood"
	// floodBytes is each flooder's window. It is more than a client buffers, so back pressure is the only limit.
	floodBytes = 128 << 20
)

// Flood is clients that send echo messages as fast as their buffers take them.
type Flood struct {
	Name         string `json:"flood"`
	Clients      int    `json:"flooders"`
	PayloadBytes int    `json:"flooder_payload_bytes"`
}

// floodOrder is the first thing on a flood's pipe. The child answers it when its sessions are open.
// The next value stops it, and is answered with its messages a second after the warm-up.
type floodOrder struct {
	Flood
	Cluster   string
	Addresses []string
	Warmup    time.Duration
}

// beside runs measure while the flood runs in a process of its own, so that the two share no Go scheduler.
// It returns the flood's messages a second.
func (f Flood) beside(config client.Config, warmup time.Duration, measure func() error) (perSecond float64, err error) {
	if f.Clients == 0 {
		return 0, measure()
	}
	child, err := testkit.StartProcess(testkit.ProcessConfig{Role: floodRole})
	if err != nil {
		return 0, err
	}
	defer child.Kill()
	ask := func(request any) error {
		err := child.Send(request)
		if err == nil {
			err = child.Receive(&perSecond, 2*time.Minute)
		}
		if err != nil {
			return fmt.Errorf("the flooders' process: %w", err)
		}
		return nil
	}
	if err := ask(floodOrder{f, config.Cluster, config.Addresses, warmup}); err != nil {
		return 0, err
	}
	if err := measure(); err != nil {
		return 0, err
	}
	err = ask("stop")
	return perSecond, err
}

// ServeFlood must come early in main, for Fairness. In a flood's process it never returns. Otherwise it does nothing.
func ServeFlood() {
	if parent := testkit.ParentOf(floodRole); parent != nil {
		testkit.ExitWith(serveFlood(parent))
	}
}

func serveFlood(parent *testkit.Parent) error {
	var order floodOrder
	if err := parent.Receive(&order); err != nil {
		return err
	}
	ctx, config := context.Background(), client.Config{Cluster: order.Cluster, Addresses: order.Addresses}
	sources, err := load.Dial(ctx, config, order.Clients, harness.Echo(order.PayloadBytes).Generator)
	if err != nil {
		return err
	}
	run := load.Start(ctx, sources, load.Plan{InFlight: order.Clients * (floodBytes / order.PayloadBytes), Warmup: order.Warmup, Duration: load.UntilStopped})
	if err := parent.Send(0); err != nil {
		return err
	}
	if err := parent.Receive(new(string)); err != nil {
		return err
	}
	run.Stop()
	result, err := run.Wait()
	if err != nil {
		return err
	}
	return parent.Send(result.PerSecond())
}
