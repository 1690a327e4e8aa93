package testbed

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	answerTimeout = 30 * time.Second
	// lastWordsBytes is how much of a dead node's output goes in the error.
	lastWordsBytes = 16 << 10
)

// Process is a node in a child process. It is for one goroutine at a time.
type Process struct {
	cmd                 *exec.Cmd
	started             time.Time
	requests, responses *os.File
	decoder             *json.Decoder
	killed              atomic.Bool
	// death is set before ended is closed.
	death error
	ended chan struct{}
}

// startProcess calls died if the child ends other than by Kill.
func startProcess(spec nodeSpec, log io.Writer, died func(error)) (*Process, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	childRequests, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childRequests.Close()
	responses, childResponses, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	defer childResponses.Close()

	output := &tail{copy: log}
	cmd := exec.Command(executable)
	cmd.Env = append(os.Environ(), childVariable+"=1")
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = output, output, []*os.File{childRequests, childResponses}
	// In a group of its own the node misses a Ctrl-C, which would make it seem to have crashed.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = time.Second
	p := &Process{
		cmd: cmd, started: time.Now(), requests: requests, responses: responses,
		decoder: json.NewDecoder(responses), ended: make(chan struct{}),
	}
	if err = json.NewEncoder(requests).Encode(spec); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, requests.Close(), responses.Close())
	}
	go func() {
		defer close(p.ended)
		_ = cmd.Wait() // ProcessState has the outcome
		if p.death = fmt.Errorf("ended (%s), having written:\n%s", cmd.ProcessState, output.bytes); !p.killed.Load() {
			died(p.death)
		}
	}()
	return p, nil
}

// Kill sends SIGKILL and waits for the end. It may be called again.
func (p *Process) Kill() {
	p.killed.Store(true)
	_ = p.cmd.Process.Kill() // it fails only if the process has ended
	<-p.ended
	_, _ = p.requests.Close(), p.responses.Close()
}

func (p *Process) ask(r request) (reply response, err error) {
	err = errors.Join(p.responses.SetReadDeadline(time.Now().Add(answerTimeout)), json.NewEncoder(p.requests).Encode(r))
	if err == nil {
		err = p.decoder.Decode(&reply)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) {
		<-p.ended
		err = p.death
	} else if err == nil && reply.Error != "" {
		err = errors.New(reply.Error)
	}
	if err != nil {
		return reply, fmt.Errorf("node process %d: %w", p.cmd.Process.Pid, err)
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

// tail keeps the end of what is written to it.
type tail struct {
	bytes []byte
	copy  io.Writer
}

func (t *tail) Write(p []byte) (int, error) {
	if t.copy != nil {
		_, _ = t.copy.Write(p) // a broken log must not break the node's pipe
	}
	t.bytes = append(t.bytes, p...)
	t.bytes = t.bytes[max(0, len(t.bytes)-lastWordsBytes):]
	return len(p), nil
}
