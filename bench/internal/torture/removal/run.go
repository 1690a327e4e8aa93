package removal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/faults"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/simulator"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
)

const (
	// spareSeeds is how many more are tried while none has caught a removal.
	spareSeeds = 30
	// A broken cluster may never serve again, which is not what these runs wait to see.
	patience = 5 * time.Second
)

// Options say how hard to try.
type Options struct {
	// Each removal gets Seeds seeds, from Seed.
	Seed  uint64
	Seeds int
	// Parallel is how many removals are tried at once.
	Parallel int
	// Dir is where a temporary directory is made.
	Dir    string
	Output io.Writer
}

// Run returns an error unless every removal is caught. It needs the go command, and a working directory
// within Lockstep's source.
func Run(ctx context.Context, o Options) error {
	root, err := sourceRoot(ctx)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(o.Dir, "lockstep-removals-")
	if err != nil {
		return err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "bench")
	if err := build(ctx, root, binary); err != nil {
		return err
	}
	reports, errs := make([]string, len(removals)), make([]error, len(removals))
	workers, turns := &simulator.Pool{Executable: binary}, make(chan struct{}, o.Parallel)
	defer workers.Close()
	var running sync.WaitGroup
	for i, r := range removals {
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			reports[i], errs[i] = r.expose(ctx, workers, dir, o)
		})
	}
	running.Wait()
	for i, r := range removals {
		if errs[i] != nil {
			errs[i] = fmt.Errorf("without %s: %w", r.safeguard, errs[i])
		} else {
			fmt.Fprintf(o.Output, "without %s: %s\n", r.safeguard, reports[i])
		}
	}
	return errors.Join(append(errs, cutPowerWithoutFsync(ctx, binary, dir, o))...)
}

var lostWrite = regexp.MustCompile(`violation of (promises|acknowledged): .{0,170}`)

// cutPowerWithoutFsync shows that the run of power cuts can fail too. It has checks and a disk of its own.
func cutPowerWithoutFsync(ctx context.Context, binary, dir string, o Options) error {
	run := exec.CommandContext(ctx, binary, "torture", "--power-cuts", "150", "--stop-at-first", "--parallel", "3",
		"--without", string(safeguard.Fsync), "--dir", dir, "--seed", fmt.Sprint(o.Seed))
	output, err := run.CombinedOutput()
	caught := lostWrite.Find(output)
	if err == nil || caught == nil {
		return fmt.Errorf("without %s: NOT CAUGHT by --power-cuts, which said:\n%s", safeguard.Fsync, output)
	}
	_, err = fmt.Fprintf(o.Output, "without %s: caught by --power-cuts too\n  %s\n", safeguard.Fsync, caught)
	return err
}

func sourceRoot(ctx context.Context) (string, error) {
	output, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/lockstep-rsm/lockstep").Output()
	if err != nil {
		return "", fmt.Errorf("finding Lockstep's source, within which this must be run: %w", err)
	}
	return strings.TrimSpace(string(output)), nil
}

func build(ctx context.Context, root, binary string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-tags", safeguard.BuildTag, "-ldflags", "-w", "-o", binary, "./bench")
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building with the tag %s: %w\n%s", safeguard.BuildTag, err, output)
	}
	return nil
}

func (r removal) expose(ctx context.Context, workers *simulator.Pool, dir string, o Options) (string, error) {
	var tried, caught int
	var example history.Violation
	failed := map[string]bool{}
	for ; tried < o.Seeds || (caught == 0 && tried < o.Seeds+spareSeeds); tried++ {
		options := faults.Options{Seed: o.Seed + uint64(tried), Duration: simulator.Duration, Patience: patience, Dir: dir, Faults: r.faults}
		verdict, err := workers.Run(ctx, simulator.Job{Options: options, Without: r.safeguard})
		if err != nil {
			return "", err
		}
		for _, v := range verdict.Violations {
			failed[v.Check] = true
		}
		if i := slices.IndexFunc(verdict.Violations, func(v history.Violation) bool { return slices.Contains(r.checks, v.Check) }); i >= 0 {
			caught, example = caught+1, verdict.Violations[i]
		}
	}
	names := strings.Join(slices.Sorted(maps.Keys(failed)), ", ")
	if caught == 0 {
		return "", fmt.Errorf("NOT CAUGHT by %s in %d seeds; checks that failed: %s", strings.Join(r.checks, " or "), tried, names)
	}
	return fmt.Sprintf("caught in %d of %d seeds; checks that failed: %s\n  %.200v", caught, tried, names, example), nil
}
