package process

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const (
	childVariable  = "LOCKSTEP_TORTURE_CHILD"
	eventsSuffix   = ".events"
	lastWordsBytes = 4 << 10
)

// role is the first thing on a child's standard input. Orders follow.
type role struct {
	// Events is the file for what it records.
	Events string
	// Past is the files of its earlier lives.
	Past  []string
	Node  *nodeSpec
	Crowd *workload.CrowdConfig
}

type order struct {
	// ClockOffset is for a node.
	ClockOffset *time.Duration
	// Mistake has a node's replica go wrong at its next reply.
	Mistake workload.Mistake
	// Finish asks for an orderly end.
	Finish bool
}

// child is one life of a process. It ends with its parent: by a signal from the kernel on Linux, and
// elsewhere when its input closes or, if it is stopped, by the SIGHUP that an orphaned group gets.
type child struct {
	cmd    *exec.Cmd
	orders *json.Encoder
	// status is what a node last wrote to its standard output.
	status            atomic.Pointer[client.MemberStatus]
	killed, finishing atomic.Bool
	ended             chan struct{}
}

// spawn starts this executable again. It calls died if the child ends other than as it was told to.
func spawn(r role, logPath string, files []*os.File, died func(error)) (*child, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(executable)
	cmd.Env = append(os.Environ(), childVariable+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stderr, cmd.ExtraFiles, cmd.SysProcAttr = log, files, childAttributes()
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	logged, statErr := log.Stat()
	if err := errors.Join(inputErr, outputErr, statErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{cmd: cmd, orders: json.NewEncoder(input), ended: make(chan struct{})}
	c.status.Store(new(client.MemberStatus))
	c.tell(r)
	go func() {
		defer close(c.ended)
		for reports := json.NewDecoder(output); ; {
			var status client.MemberStatus
			if reports.Decode(&status) != nil {
				break
			}
			c.status.Store(&status)
		}
		// A process that fails just before it is killed still shows its own exit code.
		err := cmd.Wait()
		if (!c.killed.Load() || cmd.ProcessState.Exited()) && (err != nil || !c.finishing.Load()) {
			died(fmt.Errorf("ended by itself (%s); %s has:\n%s", cmd.ProcessState, logPath, lastWords(logPath, logged.Size())))
		}
	}()
	return c, nil
}

func lastWords(path string, from int64) []byte {
	text, _ := os.ReadFile(path) // the message names the file anyway
	return text[max(min(int(from), len(text)), len(text)-lastWordsBytes):]
}

// tell drops the error, which means that the child has ended: that is reported in its own way.
func (c *child) tell(message any) { _ = c.orders.Encode(message) }

func (c *child) signal(s os.Signal) { _ = c.cmd.Process.Signal(s) }

func (c *child) kill() {
	c.killed.Store(true)
	c.signal(os.Kill)
}

func (c *child) finish() {
	c.finishing.Store(true)
	c.tell(order{Finish: true})
}

func (c *child) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// Serve never returns in a process that a run has started. In any other it does nothing.
func Serve() {
	if os.Getenv(childVariable) == "" {
		return
	}
	if err := serve(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve() error {
	input := json.NewDecoder(os.Stdin)
	var r role
	if err := input.Decode(&r); err != nil {
		return fmt.Errorf("%s is set, but no torture run started this process: %w", childVariable, err)
	}
	events, err := os.Create(r.Events)
	if err != nil {
		return err
	}
	orders := make(chan order, 64)
	go func() {
		for {
			var o order
			if input.Decode(&o) != nil {
				os.Exit(1)
			}
			orders <- o
		}
	}()
	if r.Node != nil {
		return r.Node.serve(orders, history.ToFile(events))
	}
	return serveCrowd(*r.Crowd, r.Past, orders, history.ToFile(events))
}
