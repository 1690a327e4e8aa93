package peers

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	layoutProcesses = "processes"
	layoutSingle    = "single"
	members         = 3
	startTimeout    = 2 * time.Minute
)

// Peer is one system in one layout, built and ready to start.
type Peer struct {
	// System is aeron, aeron-nosync, dragonboat, hashicorp or floor.
	System string
	// Layout is "processes" for three node processes and a client process, or
	// "single" for all of them in one.
	Layout string
	// Settings gives the version and settings in one line.
	Settings string
	// PeakInFlight holds the windows at which the peer is fastest.
	PeakInFlight []int

	// launch starts the processes of c and returns once c is fit to measure.
	launch func(ctx context.Context, c *Cluster, dir string) error
}

// Prepare builds the systems, or all if none is named, under the user's cache
// directory. Each error in skipped names peers that are missing from ready, and why.
func Prepare(ctx context.Context, progress io.Writer, systems ...string) (ready []Peer, skipped []error) {
	if progress == nil {
		progress = io.Discard
	}
	cache, err := os.UserCacheDir()
	if err == nil {
		cache = filepath.Join(cache, "lockstep", "peers")
		err = os.MkdirAll(cache, 0o755)
	}
	if err != nil {
		return nil, []error{fmt.Errorf("all peers: no place to build them: %w", err)}
	}

	unwanted := func(system string) bool { return len(systems) > 0 && !slices.Contains(systems, system) }
	build := func(prepare func(context.Context, string, io.Writer) ([]Peer, error), names ...string) {
		names = slices.DeleteFunc(names, unwanted)
		if len(names) == 0 {
			return
		}
		built, err := prepare(ctx, cache, progress)
		if err != nil {
			skipped = append(skipped, fmt.Errorf("%s: %w", strings.Join(names, " and "), err))
		}
		ready = append(ready, slices.DeleteFunc(built, func(p Peer) bool { return unwanted(p.System) })...)
	}
	build(prepareAeron, "aeron", "aeron-nosync")
	build(prepareRaft, "dragonboat", "hashicorp", "floor")
	return ready, skipped
}

// Start runs a new cluster with its data in a new directory under dir. It
// returns when there is a leader and a connected client, and the code is warm.
// The context bounds only the start.
func (p Peer) Start(ctx context.Context, dir string) (*Cluster, error) {
	if p.launch == nil {
		return nil, fmt.Errorf("peer %q did not come from Prepare", p.System)
	}
	c := &Cluster{name: p.System + " (" + p.Layout + ")", exited: make(chan *child, members+1)}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()

	data, err := c.makeDataDir(dir, p.System)
	if err == nil {
		err = p.launch(ctx, c, data)
	}
	if err != nil {
		_ = c.Close() // the first error is the one that explains
		return nil, fmt.Errorf("start %s: %w", c.name, err)
	}
	return c, nil
}

// runTool runs a build tool, and quotes the end of its output if it fails.
func runTool(cmd *exec.Cmd) error {
	var output tail
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.WaitDelay = time.Second
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, strings.TrimSpace(output.String()))
	}
	return nil
}
