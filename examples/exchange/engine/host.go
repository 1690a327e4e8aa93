package engine

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

// host gathers what one hook causes into few replies and events. Its buffers are empty between hooks,
// and its names only save allocations, so none of it is in a snapshot.
type host struct {
	cluster service.Cluster

	// sender is for the session whose hook is running, and other for the last other one to get a report.
	sender, other reply

	instrument   trading.Symbol
	marketStream string // of that instrument
	changes      []byte // for that stream

	account     string
	fillsStream string // of that account, or empty
	fill        []byte

	marketStreams map[trading.Symbol]string
	fillsStreams  map[string]string
}

type reply struct {
	session *service.ClientSession
	bytes   []byte
}

func newHost(c service.Cluster) *host {
	return &host{cluster: c, marketStreams: map[trading.Symbol]string{}, fillsStreams: map[string]string{}}
}

func (h *host) Now() time.Time { return h.cluster.Time() }

func (h *host) Report(to venue.Session, r trading.Report) {
	out := &h.sender
	if !out.isFor(to) {
		out = &h.other
		if !out.isFor(to) {
			out.offer()
			out.session = h.cluster.Session(service.SessionID(to))
			if out.session == nil {
				return
			}
		}
	}
	if len(out.bytes) >= wire.PartBytes {
		if out == &h.sender {
			wire.Continue(out.bytes)
		}
		out.offer()
	}
	out.bytes = wire.AppendReport(out.bytes, r)
}

func (r *reply) isFor(s venue.Session) bool {
	return r.session != nil && r.session.ID() == service.SessionID(s)
}

// offer ignores a refusal. It means that the session is closing, and its orders and fills stand all the same.
func (r *reply) offer() {
	if len(r.bytes) > 0 {
		r.session.Offer(r.bytes)
		r.bytes = r.bytes[:0]
	}
}

func (h *host) Change(instrument trading.Symbol, c trading.Change) {
	if instrument != h.instrument || len(h.changes) >= wire.PartBytes {
		h.publishChanges()
		h.instrument, h.marketStream = instrument, remember(h.marketStreams, instrument, wire.MarketStream)
	}
	h.changes = wire.AppendChange(h.changes, c)
}

func (h *host) publishChanges() {
	if len(h.changes) > 0 {
		h.publish(h.marketStream, h.changes)
		h.changes = h.changes[:0]
	}
}

func (h *host) Fill(f trading.Fill) {
	h.fill = wire.AppendFill(h.fill[:0], f)
	if f.Account != h.account || h.fillsStream == "" {
		h.account, h.fillsStream = f.Account, remember(h.fillsStreams, f.Account, wire.FillsStream)
	}
	h.publish(h.fillsStream, h.fill)
	h.publish(wire.DropCopyStream, h.fill)
}

func (h *host) flush() {
	h.sender.offer()
	h.other.offer()
	h.sender.session, h.other.session = nil, nil
	h.publishChanges()
}

// OpenAccount makes the stream with an empty event, so that a cluster with too many streams refuses the
// account, and never a fill.
func (h *host) OpenAccount(name string) bool {
	return h.cluster.Publish(wire.FillsStream(name), nil) == nil
}

func (h *host) OpenInstrument(symbol trading.Symbol) bool {
	return h.cluster.Publish(wire.MarketStream(symbol), nil) == nil
}

// publish cannot fail within the limits that CheckLimits insists on. To go on would be to trade off the record.
func (h *host) publish(stream string, event []byte) {
	if err := h.cluster.Publish(stream, event); err != nil {
		panic(fmt.Sprintf("exchange: expected %q to take an event of %d bytes, got: %v", stream, len(event), err))
	}
}

// SetTimer uses a timer's two numbers for the account and the order, and so needs no table of its own.
func (h *host) SetTimer(t venue.Timer, at time.Time) bool {
	return h.cluster.ScheduleTimer(service.Timer{Kind: t.Account, ID: uint64(t.ID), Deadline: at}) == nil
}

func (h *host) CancelTimer(t venue.Timer) { h.cluster.CancelTimer(t.Account, uint64(t.ID)) }

func remember[K comparable](names map[K]string, key K, name func(K) string) string {
	if known, ok := names[key]; ok {
		return known
	}
	names[key] = name(key)
	return names[key]
}
