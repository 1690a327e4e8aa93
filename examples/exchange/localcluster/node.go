package localcluster

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
)

const (
	// childVariable tells a node that its standard input is a pipe from its parent.
	childVariable = "EXCHANGE_CHILD"
	// outputShown is how much of a dead node's output goes in the error, in bytes from the end.
	outputShown = 16 << 10
)

// ExitWithParent makes a node that Run started end as soon as its parent is gone, even by
// SIGKILL: the kernel then closes the parent's end of the pipe. In any other process it does nothing.
func ExitWithParent() {
	if os.Getenv(childVariable) == "" {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
}

// node is one member, through all the processes that play it in turn.
type node struct {
	id     int
	config string
	output string
	fail   context.CancelCauseFunc

	// kill ends the latest process and waits for it. Calling it again does nothing.
	kill func()
}

func (n *node) start() error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	output, err := os.OpenFile(n.output, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()

	cmd := exec.Command(executable, "node", "--config", n.config)
	cmd.Env = append(os.Environ(), childVariable+"=1")
	cmd.Stdout, cmd.Stderr = output, output
	// In a process group of its own, the node misses a Ctrl-C, which would make it seem to end by itself.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// cmd holds the pipe open until Wait returns.
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start node %d: %w", n.id, err)
	}

	var killed atomic.Bool
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait()
		if !killed.Load() || cmd.ProcessState.Exited() {
			n.fail(fmt.Errorf("node %d ended by itself (%s)%s", n.id, cmd.ProcessState, n.outputTail()))
		}
	}()
	n.kill = func() {
		killed.Store(true)
		_ = cmd.Process.Kill() // It fails only if the process has ended already.
		<-ended
	}
	return nil
}

func (n *node) outputTail() string {
	output, err := os.ReadFile(n.output)
	if err != nil {
		return fmt.Sprintf(", and its output is lost: %v", err)
	}
	output = bytes.TrimSpace(output)
	if len(output) == 0 {
		return " and wrote nothing"
	}
	return fmt.Sprintf(" and wrote:\n%s\n", output[max(0, len(output)-outputShown):])
}
