package testbed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	childRole = "bench node"
	// orphanGrace bounds the time that a child without a parent waits for its node to stop.
	orphanGrace = 10 * time.Second
)

// request asks for at most one action. The response always has the usage after it.
type request struct {
	StartProfile string
	StopProfile  bool
	FreeMemory   bool
	Harm         bool
}

type response struct {
	Usage Usage
	// FirstMessage and LastMessage are the stopwatch's.
	FirstMessage, LastMessage int64
	Error                     string
}

// Serve never returns in a child: it runs the node, with the service that lookup gives for its name.
// In any other process it does nothing.
func Serve(lookup func(name string) func() service.ClusteredService) {
	if parent := testkit.ParentOf(childRole); parent != nil {
		testkit.ExitWith(serve(parent, lookup))
	}
}

func serve(parent *testkit.Parent, lookup func(name string) func() service.ClusteredService) error {
	var spec nodeSpec
	if err := parent.Receive(&spec); err != nil {
		return fmt.Errorf("no harness started this process: %w", err)
	}
	factory := lookup(spec.Service)
	if factory == nil {
		return fmt.Errorf("workload %q was not given to harness.ServeNode", spec.Service)
	}
	var watch stopwatch
	if plain := factory; spec.TimedMessages > 0 {
		factory = func() service.ClusteredService {
			return &timed{ClusteredService: plain(), watch: &watch, total: spec.TimedMessages}
		}
	}
	// The output is a pipe to the parent, and a line that is logged after the parent's death must not end the process.
	signal.Ignore(syscall.SIGPIPE)
	ctx, harm, err := spec.Harm.prepare(context.Background(), spec.ConfigFile)
	if err != nil {
		return err
	}
	ctx, orphan := context.WithCancel(ctx)
	go func() {
		defer orphan()
		answer(parent, &watch, harm)
	}()
	stopped := make(chan error, 1)
	go func() { stopped <- spec.run(ctx, factory) }()
	select {
	case err := <-stopped:
		if ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
		// A running node would make new files. All of a cluster's nodes remove its directory, so the last leaves nothing.
		select {
		case <-stopped:
		case <-time.After(orphanGrace):
		}
	}
	return errors.Join(errors.New("the harness has gone"), os.RemoveAll(filepath.Dir(spec.ConfigFile)))
}

// run returns when the node has stopped, which the end of the context makes it do.
func (spec nodeSpec) run(ctx context.Context, factory func() service.ClusteredService) error {
	node, err := spec.start(ctx, factory, slog.New(slog.NewTextHandler(os.Stderr, nil)))
	if err != nil {
		return err
	}
	select {
	case <-node.Done():
	case <-ctx.Done():
	}
	return errors.Join(errors.New("the node has stopped"), node.Close())
}

func answer(parent *testkit.Parent, watch *stopwatch, harm func()) {
	var self Self
	for {
		var r request
		if parent.Receive(&r) != nil {
			return
		}
		var err error
		switch {
		case r.StartProfile != "":
			err = self.StartProfile(r.StartProfile)
		case r.StopProfile:
			err = self.StopProfile()
		case r.FreeMemory:
			debug.FreeOSMemory()
		case r.Harm:
			harm()
		}
		usage, usageErr := self.Usage()
		reply := response{Usage: usage, FirstMessage: watch.first.Load(), LastMessage: watch.last.Load()}
		if err = errors.Join(err, usageErr); err != nil {
			reply.Error = err.Error()
		}
		if parent.Send(reply) != nil {
			return
		}
	}
}
