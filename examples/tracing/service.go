package main

import (
	"encoding/json"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/canonical"
)

// Traceparent is the header of W3C Trace Context. To the service it is data like any other.
type order struct {
	Traceparent string
	Symbol      string
}

type acceptance struct {
	Traceparent string
	Number      uint64
	Position    service.LogPosition
	Time        time.Time
}

// desk numbers orders. It makes no span, which would need a clock and random ids, and would be made on every replica.
type desk struct {
	service.Base
	cluster service.Cluster
	log     *slog.Logger
	state   struct{ Orders uint64 }
}

func newDesk() service.ClusteredService { return &desk{} }

func (d *desk) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	d.cluster, d.log = c, c.Logger()
	return canonical.Read(snapshot, &d.state)
}

func (d *desk) OnTakeSnapshot(w io.Writer) error { return canonical.Write(w, &d.state) }

func (d *desk) OnSessionMessage(s *service.ClientSession, msg []byte) {
	var o order
	if json.Unmarshal(msg, &o) != nil {
		s.Close(1, "a message is no order")
		return
	}
	d.state.Orders++
	d.log.Info("accepted an order", "trace_id", traceID(o.Traceparent), "symbol", o.Symbol)
	reply, _ := json.Marshal(acceptance{o.Traceparent, d.state.Orders, d.cluster.Position().Entry, d.cluster.Time()})
	s.Offer(reply)
}

// traceID is the second field of "00-TRACE-SPAN-FLAGS", or empty.
func traceID(traceparent string) string {
	_, rest, _ := strings.Cut(traceparent, "-")
	id, _, _ := strings.Cut(rest, "-")
	return id
}
