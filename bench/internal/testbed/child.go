package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
)

const (
	childVariable = "LOCKSTEP_BENCH_NODE"
	// The pipes are not standard input and output, which the service may use.
	requestFD, responseFD = 3, 4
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
	if os.Getenv(childVariable) == "" {
		return
	}
	fmt.Fprintln(os.Stderr, serve(lookup))
	os.Exit(1)
}

func serve(lookup func(name string) func() service.ClusteredService) error {
	syscall.CloseOnExec(requestFD)
	syscall.CloseOnExec(responseFD)
	requests := json.NewDecoder(os.NewFile(requestFD, "requests"))
	var spec nodeSpec
	if err := requests.Decode(&spec); err != nil {
		return fmt.Errorf("%s is set, but no harness started this process: %w", childVariable, err)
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
		answer(requests, json.NewEncoder(os.NewFile(responseFD, "responses")), &watch)
	}()
	select {
	case err := <-stopped:
		return err
	case <-orphaned:
		time.AfterFunc(orphanGrace, func() { os.Exit(1) })
		return errors.Join(errors.New("the harness has gone"), os.RemoveAll(filepath.Dir(spec.ConfigFile)))
	}
}

func answer(requests *json.Decoder, responses *json.Encoder, watch *stopwatch) {
	var self Self
	for {
		var r request
		if requests.Decode(&r) != nil {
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
		if responses.Encode(reply) != nil {
			return
		}
	}
}
