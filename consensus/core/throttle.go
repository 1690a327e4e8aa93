package core

import (
	"math"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/run"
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
	// contended is set if any source was parked at the last refill. All then share one lane, so that they take turns.
	contended bool
}

func (t *throttle) setRate(rate liveconfig.Rate) {
	t.messages.setRate(rate.Messages)
	t.bytes.setRate(rate.Bytes)
}

func (t *throttle) isLimited() bool {
	return t != nil && (t.messages.isLimited() || t.bytes.isLimited())
}

func (t *throttle) isSpent() bool { return t.messages.left() == 0 || t.bytes.left() == 0 }

func (t *throttle) isContended() bool { return t != nil && t.contended }

// take is Take, within the rate. It parks a source that is left with messages once that is spent.
func (t *throttle) take(from *source, size int) run.Run {
	switch {
	case !t.isLimited() || size == 0:
		return from.messages.Take(size)
	case from.parked:
		return from.messages.Take(0)
	}
	messages := from.messages.TakeAtMost(min(size, t.bytes.left()), t.messages.left())
	t.messages.spend(int(messages.Count))
	t.bytes.spend(payloadBytes(messages))
	from.parked = from.messages.Size() > 0 && t.isSpent()
	if from.parked && messages.Count > 0 {
		t.served = append(t.served, from)
	} else if from.parked {
		t.starved = append(t.starved, from)
	}
	return messages
}

func payloadBytes(messages run.Run) int {
	return len(messages.Bytes) - int(messages.Count)*run.Overhead
}

// refill gives back to the scheduler the sources that may go on.
func (t *throttle) refill(elapsed time.Duration, s *scheduler) {
	t.messages.refill(elapsed)
	t.bytes.refill(elapsed)
	spent := t.isSpent()
	t.contended = len(t.starved)+len(t.served) > 0
	t.starved = slices.DeleteFunc(append(t.starved, t.served...), func(from *source) bool {
		if spent && from.messages.Size() > 0 && !from.outbox.Closed() {
			return false
		}
		from.parked = false
		s.offered(from, false)
		return true
	})
	clear(t.served)
	t.served = t.served[:0]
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

func (ts *throttles) sweep(elapsed time.Duration, s *scheduler) {
	ts.all = slices.DeleteFunc(ts.all, func(t *throttle) bool {
		t.refill(elapsed, s)
		unused := t.sessions == 0 && len(t.starved) == 0 && t.messages.isFull() && t.bytes.isFull()
		if unused {
			delete(ts.byPrincipal, t.principal)
		}
		return unused
	})
}
