package peers

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
)

const (
	maxLineBytes = 4 << 20 // a histogram with every bucket in use is under 1 MiB
	tailBytes    = 4 << 10
)

// child is one process of a cluster.
type child struct {
	name string
	cmd  *exec.Cmd
	// stdin stays open for the child's whole life: it exits when this closes.
	stdin  io.Writer
	lines  chan line
	output tail
	done   chan struct{} // closed when the process has been reaped
}

type line struct{ word, rest string }

// startChild sends the child to exited, which must have room, when it ends.
func startChild(name string, cmd *exec.Cmd, exited chan<- *child) (*child, error) {
	ch := &child{name: name, cmd: cmd, lines: make(chan line, 256), done: make(chan struct{})}
	cmd.Stderr = &ch.output
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		ch.stdin, err = cmd.StdinPipe()
	}
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("run %s: %w", name, err)
	}
	go func() {
		defer close(ch.done)
		ch.readLines(stdout)
		ch.kill()
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		// A JVM writes some of its fatal errors to standard output.
		for len(ch.lines) > 0 {
			select {
			case l := <-ch.lines:
				_, _ = fmt.Fprintln(&ch.output, l.word, l.rest)
			default:
			}
		}
		exited <- ch
	}()
	return ch, nil
}

func (ch *child) readLines(stdout io.Reader) {
	scanner := bufio.NewScanner(stdout)
	scanner.Buffer(nil, maxLineBytes)
	for scanner.Scan() {
		word, rest, _ := strings.Cut(scanner.Text(), " ")
		select {
		case ch.lines <- line{word, rest}:
		default: // nobody asked for this much, so it is logging
			_, _ = fmt.Fprintln(&ch.output, word, rest)
		}
	}
}

func (ch *child) kill() {
	_ = ch.cmd.Process.Kill() // fails only if it has already ended
}

// tail keeps the last bytes written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-tailBytes):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}
