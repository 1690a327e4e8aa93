package main

import (
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/canonical"
)

type auction struct {
	service.Base
	cluster service.Cluster
	state   state // all that a snapshot must hold

	log    *slog.Logger
	bids   service.Counter
	open   service.Gauge
	prices service.Histogram
}

type state struct {
	Lots canonical.Map[uint64, lot]
	Sold int
}

type lot struct {
	Price  int64
	Bidder service.SessionID
	Closes time.Time
}

func (a *auction) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	a.cluster, a.log = c, c.Logger()
	a.bids = c.Counter("auction_bids_total", "Bids, by what became of them", "result")
	a.open = c.Gauge("auction_open_lots", "Lots that have a bid, and are not sold")
	a.prices = c.Histogram("auction_sale_price", "What lots are sold for", []float64{10, 100, 1000})
	err := canonical.Read(snapshot, &a.state)
	a.open.Set(float64(a.state.Lots.Len()))
	return err
}

func (a *auction) OnTakeSnapshot(w io.Writer) error { return canonical.Write(w, &a.state) }

// OnSessionMessage takes a bid, such as "7 100" for 100 on lot 7. A lot is sold a minute after its last bid.
func (a *auction) OnSessionMessage(s *service.ClientSession, msg []byte) {
	var id uint64
	bid := lot{Bidder: s.ID(), Closes: a.cluster.Time().Add(time.Minute)}
	if _, err := fmt.Sscan(string(msg), &id, &bid.Price); err != nil {
		s.Offer([]byte("a bid is a lot's number and a price"))
		return
	}
	if best, _ := a.state.Lots.Get(id); bid.Price <= best.Price {
		a.bids.With("too low").Inc()
		s.Offer(fmt.Appendf(nil, "bid more than %d", best.Price))
		return
	}
	if err := a.cluster.ScheduleTimer(service.Timer{ID: id, Deadline: bid.Closes}); err != nil {
		s.Offer([]byte("too many lots are open"))
		return
	}
	a.state.Lots.Set(id, bid)
	a.bids.With("leads").Inc()
	a.open.Set(float64(a.state.Lots.Len()))
	s.Offer([]byte("you lead"))
}

func (a *auction) OnTimerEvent(t service.Timer) {
	sold, _ := a.state.Lots.Get(t.ID)
	a.state.Lots.Delete(t.ID)
	a.state.Sold++
	a.log.Info("sold a lot", "lot", t.ID, "price", sold.Price)
	a.open.Set(float64(a.state.Lots.Len()))
	a.prices.Observe(float64(sold.Price))
	if winner := a.cluster.Session(sold.Bidder); winner != nil {
		winner.Offer(fmt.Appendf(nil, "lot %d is yours for %d", t.ID, sold.Price))
	}
}

func (a *auction) OnQuery(service.Query) (service.Answer, error) {
	list := fmt.Appendf(nil, "%d sold\n", a.state.Sold)
	for id, l := range a.state.Lots.All() {
		list = fmt.Appendf(list, "lot %d stands at %d until %s\n", id, l.Price, l.Closes.Format(time.TimeOnly))
	}
	return service.Answer{Payload: list}, nil
}

func newAuction() service.ClusteredService { return &auction{} }
