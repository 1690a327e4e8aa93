package peers

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A member has an ingress, consensus, log, catch-up and archive endpoint.
const endpointsPerMember = 5

func prepareAeron(ctx context.Context, cache string, progress io.Writer) ([]Peer, error) {
	if err := findTool("java", "Java 17 or later, and Maven"); err != nil {
		return nil, err
	}
	classPath, err := buildAeron(ctx, cache, progress)
	if err != nil {
		return nil, err
	}
	var ready []Peer
	for _, system := range []string{"aeron", "aeron-nosync"} {
		for _, layout := range []string{layoutProcesses, layoutSingle} {
			settings := chooseAeronSettings(system == "aeron", layout, runtime.NumCPU())
			settings.overrides = strings.Fields(os.Getenv("LOCKSTEP_BENCH_AERON"))
			ready = append(ready, Peer{
				System:       system,
				Layout:       layout,
				Settings:     settings.String(),
				PeakInFlight: settings.peakInFlight,
				launch:       aeronLaunch{classPath, layout, settings}.launch,
			})
		}
	}
	return ready, nil
}

type aeronLaunch struct {
	classPath string
	layout    string
	settings  aeronSettings
}

func (l aeronLaunch) launch(ctx context.Context, c *Cluster, dir string) error {
	addresses, err := freeAddresses("udp", members*endpointsPerMember)
	if err != nil {
		return err
	}
	var listed, ingress []string
	for id := range members {
		endpoints := addresses[id*endpointsPerMember:][:endpointsPerMember]
		listed = append(listed, fmt.Sprintf("%d,%s", id, strings.Join(endpoints, ",")))
		ingress = append(ingress, fmt.Sprintf("%d=%s", id, endpoints[0]))
	}
	args := append(l.settings.jvmArguments(), "-cp", l.classPath,
		"-Daeron.cluster.members="+strings.Join(listed, "|"),
		"-Daeron.cluster.ingress.endpoints="+strings.Join(ingress, ","))

	processes := [][]string{{"0"}, {"1"}, {"2"}, {"client"}}
	if l.layout == layoutSingle {
		processes = [][]string{slices.Concat(processes...)}
	}
	for _, parts := range processes {
		shm := "/dev/shm/lockstep-bench-" + rand.Text()
		c.remove = append(c.remove, shm)
		name := "the JVM of " + strings.Join(parts, ", ")
		if err := c.spawn(name, dir, "java", slices.Concat(args, []string{"-Dbench.shm=" + shm, "Main"}, parts)...); err != nil {
			return err
		}
	}
	if err := c.awaitReady(ctx); err != nil {
		return err
	}
	// Joining the log and opening the session block across agents, so both must
	// be over on every member before those share threads.
	if _, err := c.run(ctx, Trial{PayloadBytes: 64, InFlight: 1, Duration: 100 * time.Millisecond}); err != nil {
		return err
	}
	for _, ch := range c.children {
		if _, err := c.ask(ctx, ch, "settle", "settled"); err != nil {
			return err
		}
	}
	return l.warmUp(ctx, c)
}

// warmUp runs every kind of load, since a path first taken later would discard
// compiled code, until the compilers have next to nothing left to do.
func (l aeronLaunch) warmUp(ctx context.Context, c *Cluster) error {
	const (
		limit = 15 * time.Second
		// The time that a JVM's compilers may take in a round that counts as warm.
		quiet = 40 * time.Millisecond
	)
	round := []Trial{
		{PayloadBytes: 64, InFlight: slices.Max(l.settings.peakInFlight), Duration: 300 * time.Millisecond},
		{PayloadBytes: 288, Rate: 100_000, Duration: 100 * time.Millisecond},
		{PayloadBytes: 32, InFlight: 1, Duration: 100 * time.Millisecond},
	}
	var before time.Duration
	for start := time.Now(); time.Since(start) < limit; {
		for _, t := range round {
			if _, err := c.run(ctx, t); err != nil {
				return err
			}
		}
		after, err := compileTime(ctx, c)
		if err != nil || after-before <= quiet*time.Duration(len(c.children)) {
			return err
		}
		before = after
	}
	return nil
}

func compileTime(ctx context.Context, c *Cluster) (total time.Duration, err error) {
	for _, ch := range c.children {
		text, err := c.ask(ctx, ch, "compiled", "compiled")
		if err != nil {
			return 0, err
		}
		millis, err := strconv.Atoi(text)
		if err != nil {
			return 0, fmt.Errorf("compile time of %s: %w", ch.name, err)
		}
		total += time.Duration(millis) * time.Millisecond
	}
	return total, nil
}
