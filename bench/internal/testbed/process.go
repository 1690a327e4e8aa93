package testbed

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const answerTimeout = 30 * time.Second

// Process is a node in a child process. It is for one goroutine at a time.
type Process struct {
	child   *testkit.Process
	started time.Time
	killed  atomic.Bool
}

// startProcess calls died if the child ends other than by Kill.
func startProcess(spec nodeSpec, log io.Writer, died func(error)) (*Process, error) {
	started := time.Now()
	child, err := testkit.StartProcess(testkit.ProcessConfig{Role: childRole, Output: log, OutlivesParent: true})
	if err != nil {
		return nil, err
	}
	if err := child.Send(spec); err != nil {
		child.Kill()
		return nil, err
	}
	p := &Process{child: child, started: started}
	go func() {
		if exit := child.Wait(); !p.killed.Load() {
			died(exit)
		}
	}()
	return p, nil
}

// Kill sends SIGKILL and waits for the end. It may be called again.
func (p *Process) Kill() {
	p.killed.Store(true)
	p.child.Kill()
}

// Freeze sends SIGSTOP. Only Kill may follow.
func (p *Process) Freeze() { p.child.Signal(syscall.SIGSTOP) }

// Harm returns once the node has the harm of its cluster's Config.
func (p *Process) Harm() error {
	_, err := p.ask(request{Harm: true})
	return err
}

func (p *Process) ask(r request) (reply response, err error) {
	err = p.child.Send(r)
	if err == nil {
		err = p.child.Receive(&reply, answerTimeout)
	}
	if err == nil && reply.Error != "" {
		err = errors.New(reply.Error)
	}
	if err != nil {
		return reply, fmt.Errorf("node process %d: %w", p.child.Pid(), err)
	}
	return reply, nil
}

// Usage is what the process has used so far.
func (p *Process) Usage() (Usage, error) {
	reply, err := p.ask(request{})
	return reply.Usage, err
}

// FreeMemory is Usage after a collection that returns all free memory to the system.
func (p *Process) FreeMemory() (Usage, error) {
	reply, err := p.ask(request{FreeMemory: true})
	return reply.Usage, err
}

// StartProfile begins a CPU profile.
func (p *Process) StartProfile(path string) error {
	_, err := p.ask(request{StartProfile: path})
	return err
}

// StopProfile completes the file.
func (p *Process) StopProfile() error {
	_, err := p.ask(request{StopProfile: true})
	return err
}

// Timed says how long after the start of the process its service got the first and the last of the
// messages that Restart was told to time. Both are 0 until it has had the last.
func (p *Process) Timed() (first, last time.Duration, err error) {
	reply, err := p.ask(request{})
	if err != nil || reply.LastMessage == 0 {
		return 0, 0, err
	}
	return time.Unix(0, reply.FirstMessage).Sub(p.started), time.Unix(0, reply.LastMessage).Sub(p.started), nil
}
