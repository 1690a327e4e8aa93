package soundlibs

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

func (a *accounts) OnSessionMessage(*service.ClientSession, []byte) {
	byLength := map[int]decimal.Decimal{}
	for name, b := range a.balances {
		a.total = a.total.Add(b)
		a.total = b.Add(a.total)
		byLength[len(name)] = byLength[len(name)].Sub(b)
	}
	a.total, _ = a.total.PowInt32(3)
}
