package removal

import (
	"context"
	"encoding/json"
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
	"syscall"
	"time"
)

// spareSeeds is how many more are tried while none has caught a removal. What a seed does depends on timing too.
const spareSeeds = 5

// Options say how hard to try.
type Options struct {
	// Each removal gets Seeds seeds, from Seed.
	Seed  uint64
	Seeds int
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
	reports, errs := make([]string, len(removals)), make([]error, len(removals))
	var running sync.WaitGroup
	for i, r := range removals {
		// A build takes every core, and a run hardly any.
		binary := filepath.Join(dir, fmt.Sprint("bench-", i))
		if errs[i] = r.build(ctx, root, binary); errs[i] == nil {
			running.Go(func() { reports[i], errs[i] = r.expose(ctx, binary, dir, o) })
		}
	}
	running.Wait()
	for i, r := range removals {
		if errs[i] != nil {
			errs[i] = fmt.Errorf("without %s: %w", r.name, errs[i])
		} else {
			fmt.Fprintf(o.Output, "without %s: %s\n", r.name, reports[i])
		}
	}
	return errors.Join(errs...)
}

func sourceRoot(ctx context.Context) (string, error) {
	output, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/lockstep-rsm/lockstep").Output()
	if err != nil {
		return "", fmt.Errorf("finding Lockstep's source, within which this must be run: %w", err)
	}
	return strings.TrimSpace(string(output)), nil
}

// apply returns the patched files by their paths.
func (r removal) apply(root string) (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, p := range r.patches {
		path := filepath.Join(root, p.file)
		if files[path] == nil {
			var err error
			if files[path], err = os.ReadFile(path); err != nil {
				return nil, err
			}
		}
		old := regexp.MustCompile(p.old)
		if matches := len(old.FindAll(files[path], -1)); matches != 1 {
			return nil, fmt.Errorf("the patch no longer applies: `%s` has %d matches in %s; update removals.go", p.old, matches, p.file)
		}
		files[path] = old.ReplaceAll(files[path], []byte(p.new))
	}
	return files, nil
}

func (r removal) build(ctx context.Context, root, binary string) error {
	files, err := r.apply(root)
	if err != nil {
		return err
	}
	copies := map[string]string{}
	for path, source := range files {
		copies[path] = fmt.Sprintf("%s.%d.go", binary, len(copies))
		err = errors.Join(err, os.WriteFile(copies[path], source, 0o600))
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": copies}) // strings always encode
	if err := errors.Join(err, os.WriteFile(binary+".json", overlay, 0o600)); err != nil {
		return err
	}
	build := exec.CommandContext(ctx, "go", "build", "-overlay", binary+".json", "-ldflags", "-w", "-o", binary, "./bench")
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("the patched source does not build: %w\n%s", err, output)
	}
	return nil
}

var violationLine = regexp.MustCompile(`(?m)^  violation of (\w+): (.*)$`)

func (r removal) expose(ctx context.Context, binary, dir string, o Options) (string, error) {
	var tried, caught int
	var example string
	var output []byte
	fired := map[string]bool{}
	for ; tried < o.Seeds || (caught == 0 && tried < o.Seeds+spareSeeds); tried++ {
		run := exec.CommandContext(ctx, binary, append(strings.Fields("torture "+r.args), "--dir", dir, "--seed", fmt.Sprint(o.Seed+uint64(tried)))...)
		run.Cancel, run.WaitDelay = func() error { return run.Process.Signal(syscall.SIGTERM) }, 10*time.Second
		var err error
		if output, err = run.CombinedOutput(); ctx.Err() != nil {
			return "", ctx.Err()
		}
		before := caught
		for _, line := range violationLine.FindAllStringSubmatch(string(output), -1) {
			if fired[line[1]] = true; err != nil && caught == before && slices.Contains(r.checks, line[1]) {
				caught, example = caught+1, fmt.Sprintf("%.200s", strings.TrimSpace(line[0]))
			}
		}
	}
	if caught == 0 {
		return "", fmt.Errorf("NOT CAUGHT by %s in %d seeds; the last said:\n%s", strings.Join(r.checks, " or "), tried, output)
	}
	return fmt.Sprintf("caught in %d of %d seeds; checks that failed: %s\n  %s", caught, tried, strings.Join(slices.Sorted(maps.Keys(fired)), ", "), example), nil
}
