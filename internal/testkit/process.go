package testkit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

const (
	// RoleVariable is set in the environment of a child.
	RoleVariable = "LOCKSTEP_CHILD_ROLE"
	// The pipes are not standard input and output, which a service may use. The files of ProcessConfig follow them.
	requestFD, responseFD, firstFileFD = 3, 4, 5
	// lastOutputBytes is how much of a child's output goes into the error that reports its end.
	lastOutputBytes = 16 << 10
)

// ProcessConfig describes a child.
type ProcessConfig struct {
	// Executable is another build of this program, or empty for this one.
	Executable string
	// Role is what the child gives to ParentOf.
	Role string
	// Env is added to this process's environment.
	Env []string
	// Files are inherited. See Parent.File.
	Files []*os.File
	// Output, if it is set, gets the child's standard output and error.
	Output io.Writer
	// OutlivesParent is for a child that has to clean up, and ends by itself when Parent.Receive fails. Any other ends
	// with its parent: by a signal from the kernel on Linux, and elsewhere when Receive fails or, if it is stopped, by the
	// SIGHUP that an orphaned group gets.
	OutlivesParent bool
}

// Process is a running child. The two exchange values as JSON. One goroutine at a time may send, and one receive.
type Process struct {
	cmd                 *exec.Cmd
	requests, responses *os.File
	decoder             *json.Decoder
	output              lastOutput
	done                chan struct{}
}

// StartProcess starts a child. The caller must call Kill in the end, which releases the pipes.
func StartProcess(config ProcessConfig) (*Process, error) {
	if role := os.Getenv(RoleVariable); role != "" {
		return nil, fmt.Errorf("this process was started as a %s, and must begin main or TestMain by serving as one", role)
	}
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

	cmd := exec.Command(cmp.Or(config.Executable, executable))
	p := &Process{
		cmd: cmd, requests: requests, responses: responses, decoder: json.NewDecoder(responses),
		output: lastOutput{copy: config.Output}, done: make(chan struct{}),
	}
	cmd.Env = append(append(os.Environ(), RoleVariable+"="+config.Role, "GORACE=halt_on_error=1 atexit_sleep_ms=0"), config.Env...)
	cmd.ExtraFiles = append([]*os.File{childRequests, childResponses}, config.Files...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.output, &p.output, time.Second
	cmd.SysProcAttr = childAttributes(config.OutlivesParent)
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, requests.Close(), responses.Close())
	}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // ProcessState has the outcome
	}()
	return p, nil
}

// Pid is the child's process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Send passes a value to Parent.Receive.
func (p *Process) Send(value any) error { return p.explain(json.NewEncoder(p.requests).Encode(value)) }

// Receive waits for a value from Parent.Send, for no longer than a timeout unless that is 0.
func (p *Process) Receive(into any, timeout time.Duration) error {
	var deadline time.Time
	if timeout > 0 {
		deadline = time.Now().Add(timeout)
	}
	if err := p.responses.SetReadDeadline(deadline); err != nil {
		return err
	}
	return p.explain(p.decoder.Decode(into))
}

// explain replaces the error of a pipe that the child's end has closed.
func (p *Process) explain(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.EPIPE) {
		return p.Wait()
	}
	return err
}

// Signal does nothing to a child that has ended.
func (p *Process) Signal(s os.Signal) { _ = p.cmd.Process.Signal(s) }

// Hangup makes Parent.Receive fail, as it would if this process had gone.
func (p *Process) Hangup() { _ = p.requests.Close() }

// Kill ends the child, if it runs, and waits for that. It may be called again.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.done
	_, _ = p.requests.Close(), p.responses.Close()
}

// Wait returns how the child has ended, once it has.
func (p *Process) Wait() *Exit {
	<-p.done
	return &Exit{ProcessState: p.cmd.ProcessState, Output: string(p.output.bytes)}
}

// Exit is the end of a child. It is an error for whoever did not expect it.
type Exit struct {
	*os.ProcessState
	// Output is the last that the child wrote.
	Output string
}

func (e *Exit) Error() string {
	return fmt.Sprintf("ended (%s), having written:\n%s", e.ProcessState, e.Output)
}

// lastOutput keeps the end of what is written to it.
type lastOutput struct {
	bytes []byte
	copy  io.Writer
}

func (o *lastOutput) Write(p []byte) (int, error) {
	if o.copy != nil {
		_, _ = o.copy.Write(p) // a broken log must not break the child's pipe
	}
	o.bytes = append(o.bytes, p...)
	o.bytes = o.bytes[max(0, len(o.bytes)-lastOutputBytes):]
	return len(p), nil
}

// Parent is a child's side of a Process.
type Parent struct {
	requests  *json.Decoder
	responses *json.Encoder
}

// IsChild reports whether StartProcess has started this process.
func IsChild() bool { return os.Getenv(RoleVariable) != "" }

// ParentOf returns nil unless StartProcess has started this process in a role. It may be called once for each role.
func ParentOf(role string) *Parent {
	if os.Getenv(RoleVariable) != role {
		return nil
	}
	closeOnExec(requestFD)
	closeOnExec(responseFD)
	return &Parent{requests: json.NewDecoder(os.NewFile(requestFD, "requests")), responses: json.NewEncoder(os.NewFile(responseFD, "responses"))}
}

// Receive fails when the parent has gone, or has hung up.
func (p *Parent) Receive(into any) error { return p.requests.Decode(into) }

// Send passes a value to Process.Receive.
func (p *Parent) Send(value any) error { return p.responses.Encode(value) }

// File returns one of ProcessConfig.Files. It may be called once for each.
func (*Parent) File(i int) *os.File { return os.NewFile(uintptr(firstFileFD+i), "inherited") }

// ExitWith ends a child, with a failure unless err is nil.
func ExitWith(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
