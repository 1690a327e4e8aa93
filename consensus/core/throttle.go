package core

import (
	"math"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
)

// bucket is a token bucket that holds a second's worth. It may go into debt, since a message is not divided.
type bucket struct {
	perSecond int64
	tokens    float64
}

func (b *bucket) isLimited() bool { return b.perSecond != liveconfig.Unlimited }

func (b *bucket) isFull() bool { return b.tokens >= float64(b.perSecond) }

// setRate lets a limit that is new start with a full bucket.
func (b *bucket) setRate(perSecond int64) {
	b.perSecond = perSecond
	if b.isFull() || !b.isLimited() {
		b.tokens = float64(perSecond)
	}
}

func (b *bucket) refill(elapsed time.Duration) {
	b.tokens = min(b.tokens+float64(b.perSecond)*elapsed.Seconds(), float64(b.perSecond))
}

func (b *bucket) spend(n int) {
	if b.isLimited() {
		b.tokens -= float64(n)
	}
}

// left is the whole tokens.
func (b *bucket) left() int { return int(min(max(b.tokens, 0), math.MaxInt32)) }

// throttle holds all the sessions of one principal to its rate. A source whose messages must wait is parked here, out of
// the scheduler, so that it costs the others nothing. A nil throttle holds nothing back.
//
// Invariant: a source is in starved or in served, once, exactly if its parked is set.
type throttle struct {
	principal       string
	messages, bytes bucket
	// sessions counts those that it is for.
	sessions int
	// starved have had nothing of the last refill, and so come before served at the next.
	starved, served []*source
	// overdrawn is set while the buckets pay for messages that passed them to free a loan. Meanwhile the sources that
	// want another loan wait in borrowers.
	overdrawn bool
	borrowers []*source
}

func (t *throttle) setRate(rate liveconfig.Rate) {
	t.messages.setRate(rate.Messages)
	t.bytes.setRate(rate.Bytes)
}

func (t *throttle) isLimited() bool {
	return t != nil && (t.messages.isLimited() || t.bytes.isLimited())
}

func (t *throttle) isSpent() bool { return t.messages.left() == 0 || t.bytes.left() == 0 }

func (t *throttle) park(from *source, served bool) {
	switch {
	case from.parked:
	case served:
		t.served = append(t.served, from)
	default:
		t.starved = append(t.starved, from)
	}
	from.parked = true
}

// refill gives back to the sequencer the sources that may go on.
func (t *throttle) refill(elapsed time.Duration, q *sequencer) {
	t.messages.refill(elapsed)
	t.bytes.refill(elapsed)
	spent := t.isSpent()
	t.overdrawn = t.overdrawn && spent
	t.starved = slices.DeleteFunc(append(t.starved, t.served...), func(from *source) bool {
		if spent && from.messages.Size() > 0 && !from.outbox.Closed() && !q.overdraft.recalls(from) {
			return false
		}
		from.parked = false
		q.scheduler.offered(from, false)
		return true
	})
	clear(t.served)
	t.served = t.served[:0]
	t.borrowers = slices.DeleteFunc(t.borrowers, func(from *source) bool {
		if from.debt.wanted > 0 && t.overdrawn && !from.outbox.Closed() {
			return false
		}
		q.overdraft.queue(from)
		return true
	})
}

// throttles has one for each principal that has a session, or has yet to pay for what it has sent. A new leader starts
// them all full.
type throttles struct {
	config      *liveconfig.State
	byPrincipal map[string]*throttle
	// all keeps the order of a map from reaching the output.
	all []*throttle
}

// join returns a principal's throttle, and counts one more session in it.
func (ts *throttles) join(principal string) *throttle {
	t := ts.byPrincipal[principal]
	if t == nil {
		t = &throttle{principal: principal, messages: bucket{tokens: math.Inf(1)}, bytes: bucket{tokens: math.Inf(1)}}
		t.setRate(ts.config.RateOf(principal))
		ts.byPrincipal[principal], ts.all = t, append(ts.all, t)
	}
	t.sessions++
	return t
}

func (ts *throttles) configure(config *liveconfig.State) {
	ts.config = config
	for _, t := range ts.all {
		t.setRate(config.RateOf(t.principal))
	}
}

func (ts *throttles) sweep(elapsed time.Duration, q *sequencer) {
	ts.all = slices.DeleteFunc(ts.all, func(t *throttle) bool {
		t.refill(elapsed, q)
		unused := t.sessions == 0 && len(t.starved) == 0 && t.messages.isFull() && t.bytes.isFull()
		if unused {
			delete(ts.byPrincipal, t.principal)
		}
		return unused
	})
}
