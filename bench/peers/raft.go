package peers

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"
)

func prepareRaft(ctx context.Context, cache string, progress io.Writer) ([]Peer, error) {
	source, err := raftSource()
	if err != nil {
		return nil, err
	}
	// One program per checkout; the go command knows when it is out of date.
	key := sha256.Sum256([]byte(source))
	program := filepath.Join(cache, fmt.Sprintf("raft-%x", key[:6]))
	_, _ = fmt.Fprintln(progress, "building dragonboat, hashicorp/raft and the floor")
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", program, ".")
	build.Dir = source
	build.Env = append(os.Environ(), "GOWORK=off", "CGO_ENABLED=0")
	if err := runTool(build); err != nil {
		return nil, err
	}

	ready := []Peer{
		{System: "dragonboat", PeakInFlight: []int{4096, 16384}},
		{System: "hashicorp", PeakInFlight: []int{4096, 16384}},
		{System: "floor", PeakInFlight: []int{16384}},
	}
	for i := range ready {
		p := &ready[i]
		settings, err := exec.CommandContext(ctx, program, "settings", p.System).Output()
		if err != nil {
			return nil, fmt.Errorf("ask for the settings of %s: %w", p.System, err)
		}
		p.Layout = layoutProcesses
		p.Settings = strings.TrimSpace(string(settings))
		p.launch = raftLaunch{program, p.System}.launch
	}
	return ready, nil
}

// raftSource finds the peers' module, which go:embed will not reach into.
func raftSource() (string, error) {
	var candidates []string
	if _, file, _, ok := runtime.Caller(0); ok && filepath.IsAbs(file) {
		candidates = append(candidates, filepath.Join(filepath.Dir(file), "raft"))
	}
	if dir, err := os.Getwd(); err == nil {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			candidates = append(candidates, filepath.Join(dir, "bench", "peers", "raft"))
		}
	}
	for _, dir := range candidates {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("cannot find bench/peers/raft: run from a clone of the repository")
}

type raftLaunch struct{ program, system string }

func (l raftLaunch) launch(ctx context.Context, c *Cluster, dir string) error {
	addresses, err := freeAddresses("tcp", 2*members)
	if err != nil {
		return err
	}
	raft, front := strings.Join(addresses[:members], ","), addresses[members:]
	for id := range members {
		name := "node" + strconv.Itoa(id)
		err := c.spawn(name, dir, l.program, "node", l.system, strconv.Itoa(id), filepath.Join(dir, name), raft, front[id])
		if err != nil {
			return err
		}
	}
	// A client that dialled sooner could be given a node's port as its own.
	if err := c.awaitReady(ctx); err != nil {
		return err
	}
	if err := c.spawn("client", dir, l.program, "client", strings.Join(front, ",")); err != nil {
		return err
	}
	if _, err := c.await(ctx, c.children[members], "ready"); err != nil {
		return err
	}
	// Grows the heaps and files, and opens the connections between the nodes.
	_, err = c.run(ctx, Trial{PayloadBytes: 64, InFlight: 4096, Duration: 500 * time.Millisecond})
	return err
}
