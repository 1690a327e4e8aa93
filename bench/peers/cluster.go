package peers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// drainTimeout is how long after its window a trial may wait for replies.
const drainTimeout = 30 * time.Second

// Cluster is a running peer. Its methods must not be called concurrently.
type Cluster struct {
	name     string
	children []*child // the last one holds the client
	exited   chan *child
	remove   []string
	// broken is set once the client's next line may not answer our next command.
	broken error
}

// Run measures one trial. After an error from the peer or the context, the
// cluster can only be closed.
func (c *Cluster) Run(ctx context.Context, t Trial) (Result, error) {
	result, err := c.run(ctx, t)
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", c.name, err)
	}
	return result, nil
}

func (c *Cluster) run(ctx context.Context, t Trial) (Result, error) {
	if c.broken != nil {
		return Result{}, c.broken
	}
	if err := t.validate(); err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, t.Warmup+t.Duration+drainTimeout,
		fmt.Errorf("replies still missing %v after the trial", drainTimeout))
	defer cancel()
	text, err := c.ask(ctx, c.children[len(c.children)-1], t.command(), "result")
	if err != nil {
		c.broken = err
		return Result{}, err
	}
	return decodeResult(text)
}

// Close ends the cluster's processes and removes its files.
func (c *Cluster) Close() error {
	c.broken = errors.New("the cluster is closed")
	for _, ch := range c.children {
		ch.kill()
	}
	for _, ch := range c.children {
		<-ch.done
	}
	var errs []error
	for _, path := range c.remove {
		errs = append(errs, os.RemoveAll(path))
	}
	c.children, c.remove = nil, nil
	return errors.Join(errs...)
}

func (c *Cluster) makeDataDir(parent, prefix string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, prefix+"-")
	if err != nil {
		return "", err
	}
	c.remove = append(c.remove, dir)
	return dir, nil
}

func (c *Cluster) spawn(name, dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	ch, err := startChild(name, cmd, c.exited)
	if err != nil {
		return err
	}
	c.children = append(c.children, ch)
	return nil
}

func (c *Cluster) awaitReady(ctx context.Context) error {
	for _, ch := range c.children {
		if _, err := c.await(ctx, ch, "ready"); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) ask(ctx context.Context, ch *child, command, word string) (string, error) {
	// A write fails only if the child has gone, and await then says why.
	_, _ = fmt.Fprintln(ch.stdin, command)
	return c.await(ctx, ch, word)
}

// await returns the rest of ch's next line that starts with word. The exit of
// any child is an error: two nodes would go on, and give a flattering figure.
func (c *Cluster) await(ctx context.Context, ch *child, word string) (string, error) {
	for {
		select {
		case l := <-ch.lines:
			if l.word == word {
				return l.rest, nil
			}
			_, _ = fmt.Fprintln(&ch.output, l.word, l.rest)
		case gone := <-c.exited:
			return "", fmt.Errorf("%s ended (%s)\n%s", gone.name, gone.cmd.ProcessState, gone.output.String())
		case <-ctx.Done():
			return "", fmt.Errorf("waiting for %q from %s: %w%s", word, ch.name, context.Cause(ctx), c.warnings())
		}
	}
}

func (c *Cluster) warnings() (all string) {
	for _, ch := range c.children {
		if text := ch.output.String(); text != "" {
			all += "\n" + ch.name + ": " + text
		}
	}
	return all
}
