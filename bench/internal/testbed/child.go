package testbed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	childRole = "bench node"
	// orphanGrace bounds the time that a child without a parent spends on removing files.
	orphanGrace = time.Second
)

// request asks for at most one action. The response always has the usage after it.
type request struct {
	StartProfile string
	StopProfile  bool
	FreeMemory   bool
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
	stopped, orphaned := make(chan error, 1), make(chan struct{})
	go func() {
		node, err := spec.start(context.Background(), factory, slog.New(slog.NewTextHandler(os.Stderr, nil)))
		if err == nil {
			<-node.Done()
			err = errors.Join(errors.New("the node has stopped"), node.Err())
		}
		stopped <- err
	}()
	go func() {
		defer close(orphaned)
		answer(parent, &watch)
	}()
	select {
	case err := <-stopped:
		return err
	case <-orphaned:
		time.AfterFunc(orphanGrace, func() { os.Exit(1) })
		return errors.Join(errors.New("the harness has gone"), os.RemoveAll(filepath.Dir(spec.ConfigFile)))
	}
}

func answer(parent *testkit.Parent, watch *stopwatch) {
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
