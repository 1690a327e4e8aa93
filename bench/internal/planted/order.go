package planted

import (
	"encoding/gob"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/lockstep-rsm/lockstep/service"
)

// These services let the runtime choose an order.

type mapOrder struct{ sound }

func (*mapOrder) OnSessionMessage(s *service.ClientSession, _ []byte) {
	var statement []byte
	for account, balance := range balances() {
		statement = fmt.Appendln(statement, account, balance)
	}
	s.Offer(statement)
}

type sortTies struct{ sound }

func (*sortTies) OnSessionMessage(s *service.ClientSession, _ []byte) {
	m := balances()
	s.Offer(fmt.Append(nil, slices.SortedFunc(maps.Keys(m), func(a, b int) int { return m[a] - m[b] })))
}

type goroutines struct{ sound }

func (*goroutines) OnSessionMessage(s *service.ClientSession, _ []byte) {
	results := make(chan byte)
	for part := range byte(2) {
		go func() { results <- part }()
	}
	s.Offer([]byte{<-results, <-results})
}

type selects struct{ sound }

func (*selects) OnSessionMessage(s *service.ClientSession, _ []byte) {
	buys, sells := make(chan struct{}), make(chan struct{})
	close(buys)
	close(sells)
	var served []byte
	for range 64 {
		select {
		case <-buys:
			served = append(served, 'b')
		case <-sells:
			served = append(served, 's')
		}
	}
	s.Offer(served)
}

type gobSnapshot struct {
	sound
	balances map[int]int
}

func (g *gobSnapshot) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	g.cluster, g.balances = c, balances()
	if snapshot == nil {
		return nil
	}
	return gob.NewDecoder(snapshot).Decode(&g.balances)
}

func (g *gobSnapshot) OnSessionMessage(_ *service.ClientSession, msg []byte) { g.balances[len(msg)]++ }

func (g *gobSnapshot) OnTakeSnapshot(w io.Writer) error { return gob.NewEncoder(w).Encode(g.balances) }
