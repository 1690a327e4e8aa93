package faultylibs

import (
	"io"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/shopspring/decimal"
)

type accounts struct {
	service.Base
	balances map[string]decimal.Decimal
	total    decimal.Decimal
}

func (*accounts) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (*accounts) OnTakeSnapshot(io.Writer) error                   { return nil }

func (a *accounts) OnSessionMessage(_ *service.ClientSession, msg []byte) {
	for _, b := range a.balances { // want map-order
		a.total = a.total.Div(b)
	}
	for _, b := range a.balances { // want map-order
		a.total = b.Sub(a.total)
	}
	for _, b := range a.balances { // want map-order
		a.total = a.total.Add(b.Div(a.total))
	}
	a.total.PowInt32(-3)                  // want float
	a.total.PowInt32(int32(len(msg) - 1)) // want float
}
