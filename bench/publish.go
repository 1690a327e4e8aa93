package main

import (
	"io"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/service"
)

// publish is echo with a service that also publishes each message.
func publish(payloadBytes int) harness.Workload {
	w := harness.Echo(payloadBytes)
	w.Name, w.Service = "publish", func() service.ClusteredService { return new(publisher) }
	return w
}

type publisher struct {
	service.Base
	cluster service.Cluster
}

func (p *publisher) OnStart(c service.Cluster, _ *service.Snapshot) error {
	p.cluster = c
	return nil
}

// OnSessionMessage does not answer what it could not publish, which fails the run.
func (p *publisher) OnSessionMessage(s *service.ClientSession, msg []byte) {
	if p.cluster.Publish("messages", msg) == nil {
		s.Offer(msg)
	}
}

func (*publisher) OnTakeSnapshot(io.Writer) error { return nil }
