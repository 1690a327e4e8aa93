// Package engine is the exchange as a Lockstep service. It is all the code that replication asks for:
// this file and config.go turn Lockstep's hooks into calls of the venue, and host.go turns what the venue does into
// replies, published events and timers.
package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

// FirstStreams is how many streams OnInit opens. Each account and each instrument takes one more.
const FirstStreams = 3

// EntryBytes is more than one entry ever publishes, even if it trades every resting order. A cluster's
// outbox_total_bytes must be at least this.
const EntryBytes = 1 << 30

type engine struct {
	service.Base
	host          *host
	venue         *venue.Venue
	newestVersion uint32
	// sliceOffered is set while a message to itself is on its way. Between hooks, it equals venue.Purging.
	sliceOffered bool
	// order is the one being carried out. It is here to save an allocation, and means nothing between hooks.
	order trading.Order
}

// New returns an exchange. Pass it to cluster.Start as the factory.
func New() service.ClusteredService { return &engine{newestVersion: NewestVersion} }

func (e *engine) OnStart(c service.Cluster, snapshot *service.Snapshot) (err error) {
	e.host = newHost(c)
	if snapshot == nil {
		e.venue = venue.New(e.host)
	} else if e.venue, err = venue.Restore(e.host, snapshot); err != nil {
		return err
	}
	for value := range c.ConfigValues("") {
		e.configure(value, false)
	}
	e.sliceOffered = e.venue.Purging()
	e.adoptRules()
	return nil
}

func (e *engine) OnTakeSnapshot(w io.Writer) error { return e.venue.WriteSnapshot(w) }

// OnInit opens the streams that a new venue takes for granted.
func (e *engine) OnInit() {
	e.adoptRules()
	for _, stream := range [FirstStreams]string{wire.DropCopyStream, wire.MarketStream(trading.Demo), wire.FillsStream(trading.Anonymous)} {
		e.host.publish(stream, nil)
	}
}

// OnSessionMessage answers every message, whatever its bytes. A committed message that panicked would
// stop every replica, and stop each again on replay.
func (e *engine) OnSessionMessage(s *service.ClientSession, msg []byte) {
	from := venue.Sender{Session: venue.Session(s.ID()), Principal: s.Principal(), Operator: s.Admin()}
	e.host.sender.session = s
	if wire.DecodeOrderInto(&e.order, msg) {
		e.venue.ApplyInPlace(from, &e.order)
	} else {
		e.host.Report(from.Session, trading.Report{Event: trading.Rejected, Reason: trading.Malformed})
	}
	e.finish()
}

func (e *engine) OnSessionDisconnect(s *service.ClientSession) {
	e.venue.Disconnect(venue.Session(s.ID()))
	e.finish()
}

func (e *engine) OnSessionClose(s *service.ClientSession, _ service.CloseReason) {
	e.host.sender.session = s // Cluster.Session no longer finds it.
	e.venue.Close(venue.Session(s.ID()))
	e.finish()
}

// OnTimerEvent comes before any message of the deadline or later, so an order never trades past its expiry.
func (e *engine) OnTimerEvent(t service.Timer) {
	e.venue.Expire(venue.Timer{Account: t.Kind, ID: trading.OrderID(t.ID)})
	e.finish()
}

func (e *engine) OnSelfMessage([]byte) {
	e.sliceOffered = false
	e.venue.Purge()
	e.finish()
}

// finish ends each hook that changes the venue. A mass cancel goes on in a later entry, so that others'
// orders come between its slices; if the cluster refuses that, it goes on now.
func (e *engine) finish() {
	for e.venue.Purging() && !e.sliceOffered {
		e.sliceOffered = e.host.cluster.Offer(nil) == nil
		if !e.sliceOffered {
			e.venue.Purge()
		}
	}
	e.host.flush()
}

// OnQuery names the stream that goes on from each answer.
func (e *engine) OnQuery(q service.Query) (service.Answer, error) {
	switch r := wire.DecodeRequest(q.Request).(type) {
	case wire.DepthRequest:
		bids, listed := e.venue.Depth(r.Instrument, trading.Buy, r.BeyondBid, wire.PageLevels)
		if !listed {
			return service.Answer{}, fmt.Errorf("%s: %q", trading.UnknownInstrument, r.Instrument)
		}
		asks, _ := e.venue.Depth(r.Instrument, trading.Sell, r.BeyondAsk, wire.PageLevels)
		return service.Answer{Payload: wire.EncodeDepth(bids, asks), Streams: []string{wire.MarketStream(r.Instrument)}}, nil
	case wire.BalancesRequest:
		account := cmp.Or(r.Account, q.Principal)
		balances, reason := e.venue.Balances(venue.Sender{Principal: q.Principal, Operator: q.Admin}, account)
		if reason != trading.NoReason {
			return service.Answer{}, fmt.Errorf("%s: %q", reason, account)
		}
		return service.Answer{Payload: wire.EncodeBalances(balances), Streams: []string{wire.FillsStream(account)}}, nil
	}
	return service.Answer{}, errors.New("the request is not one of the exchange's")
}
