// Package simulator runs simulated seeds in worker processes, so that a crash or a hang is one seed's failure, and so
// that a program which is no test can use testing/synctest.
//
// The workers are this same executable, which must call [Serve] first.
package simulator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/faults"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	// Duration is the usual one of a seed. It has about six faults.
	Duration = 6 * time.Second

	workerRole = "torture simulator"
	// A run keeps little memory and allocates much, mostly as nodes start.
	workerGCPercent = 400
)

// Job is one seed.
type Job struct {
	Options faults.Options
	// Without, if it is set, is removed from the product. That needs a build with safeguard.BuildTag.
	Without safeguard.Safeguard
}

type result struct {
	Verdict check.Verdict
	Error   string
}

// Pool starts a worker for each job that runs at the same time. The zero value is ready, and safe for concurrent use.
type Pool struct {
	// Executable is that of the workers, if not this process's.
	Executable string

	mu   sync.Mutex
	idle []*worker
}

type worker struct {
	process *testkit.Process
	// output may be read once the process has ended.
	output bytes.Buffer
}

// Run returns an error only if the job could not be carried out.
func (p *Pool) Run(ctx context.Context, job Job) (check.Verdict, error) {
	w, err := p.take()
	if err != nil {
		return check.Verdict{}, err
	}
	stop := context.AfterFunc(ctx, w.process.Kill)
	var r result
	err = w.process.Send(job)
	if err == nil {
		err = w.process.Receive(&r, 0)
	}
	if stop() && err == nil && r.Error == "" && len(r.Verdict.Violations) == 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, w)
		return r.Verdict, nil
	}
	// A run that has failed may have left goroutines behind.
	w.process.Kill()
	exit, crashed := errors.AsType[*testkit.Exit](err)
	switch {
	case ctx.Err() != nil:
		return check.Verdict{}, ctx.Err()
	case crashed:
		return crashVerdict(job.Options, exit, w.output.Bytes())
	case r.Error != "":
		err = errors.New(r.Error)
	}
	return r.Verdict, err
}

var causeLine = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE).*`)

// crashVerdict keeps the worker's output, which has the stacks.
func crashVerdict(o faults.Options, exit *testkit.Exit, output []byte) (check.Verdict, error) {
	dir, err := o.MakeDir()
	if err != nil {
		return check.Verdict{}, err
	}
	violation := history.Violation{Check: "alive", Text: fmt.Sprintf("the simulation ended (%s): %s", exit.ProcessState, causeLine.Find(output))}
	verdict := check.Verdict{Summary: "no history", Violations: []history.Violation{violation}, Kept: dir}
	return verdict, os.WriteFile(filepath.Join(dir, "output"), output, 0o600)
}

func (p *Pool) take() (w *worker, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		w, p.idle = p.idle[last], p.idle[:last]
		return w, nil
	}
	w = new(worker)
	// A simulation has little to do at once, so a second thread would mostly look for work.
	w.process, err = testkit.StartProcess(testkit.ProcessConfig{Executable: p.Executable, Role: workerRole, Env: []string{"GOMAXPROCS=1"}, Output: &w.output})
	return w, err
}

// Close ends the workers. No job may be running.
func (p *Pool) Close() {
	for _, w := range p.idle {
		w.process.Kill()
	}
	p.idle = nil
}

// Serve never returns in a worker. In any other process it does nothing.
func Serve() {
	parent := testkit.ParentOf(workerRole)
	if parent == nil {
		return
	}
	debug.SetGCPercent(workerGCPercent)
	// Simulated time needs a testing.T, and testing.Main is the way to one for a program that "go test" has not made.
	matchAll := func(_, _ string) (bool, error) { return true, nil }
	testing.Main(matchAll, []testing.InternalTest{{Name: "Simulation", F: func(t *testing.T) {
		for {
			var job Job
			if parent.Receive(&job) != nil || parent.Send(run(t, job)) != nil {
				return
			}
		}
	}}}, nil, nil)
}

func run(t *testing.T, job Job) (r result) {
	err := safeguard.Remove(job.Without)
	if err == nil {
		r.Verdict, err = faults.Simulate(t, job.Options)
	}
	if err != nil {
		r.Error = err.Error()
	}
	return r
}
