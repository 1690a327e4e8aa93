package main

import (
	"fmt"
	"io"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/canonical"
)

type tickets struct {
	service.Base
	state struct{ Sold int }
}

func newTickets() service.ClusteredService { return &tickets{} }

func (t *tickets) OnSessionMessage(s *service.ClientSession, _ []byte) {
	t.state.Sold++
	s.Offer(fmt.Append(nil, t.state.Sold))
}

func (t *tickets) OnTakeSnapshot(w io.Writer) error {
	return canonical.Write(w, &t.state)
}

func (t *tickets) OnStart(_ service.Cluster, snapshot *service.Snapshot) error {
	return canonical.Read(snapshot, &t.state)
}
