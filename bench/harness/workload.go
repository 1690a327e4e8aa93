package harness

import (
	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/service"
)

// Generator makes one session's messages and judges their replies:
//
//	Message(n uint64) []byte
//	Check(n uint64, reply []byte) (last bool, err error)
//
// Messages are numbered from 1. The bytes that Message returns must stay unchanged until its next call,
// which after back pressure is for the same n. Each message must cause at least one reply, and its
// latency ends with the one that Check calls the last. For a reply that none of the session's messages
// caused, n is 0. The reply is borrowed.
//
// Message and Check may run at the same time on two goroutines. Their cost is part of what is
// measured, so prepare what you can beforehand.
type Generator = load.Generator

// Workload is a service and the messages for it.
type Workload struct {
	// Name names the service. Workloads of one name share a cluster, so a trial finds the state that
	// earlier ones left.
	Name string
	// PayloadBytes is the usual size of a message. It is only a label.
	PayloadBytes int
	// Service is the factory for cluster.Start. A cluster that is already running needs none.
	Service func() service.ClusteredService
	// Generator is called for each session of each trial. Sessions are counted from 0.
	Generator func(session, sessions int) Generator
}

// ServeNode must come first in main, or in TestMain, of a program that uses the Processes layout: each
// node is that same executable. In a node it never returns. Otherwise it does nothing.
func ServeNode(workloads ...Workload) {
	testbed.Serve(func(name string) func() service.ClusteredService {
		for _, w := range workloads {
			if w.Name == name {
				return w.Service
			}
		}
		return nil
	})
}
