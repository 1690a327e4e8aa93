package load

import (
	"errors"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// burst is the messages up to number last that were sent at one reading of the clock.
type burst struct {
	last uint64
	at   time.Duration
}

// closedLoop sends and receives on one goroutine, so a reply leads to the next message with no hop.
type closedLoop struct {
	*stream
	meter  *meter
	window uint64
	// bursts is a ring. Each holds an unanswered message, so there are never more than window.
	bursts       []burst
	oldest, next uint64
}

func (r *Run) startClosedLoop() {
	var loops sync.WaitGroup
	for i, s := range r.streams {
		window := (r.plan.InFlight + i) / len(r.streams)
		loop := &closedLoop{stream: s, meter: r.meter, window: uint64(window), bursts: make([]burst, window)}
		r.work(&loops, s, loop.run)
	}
	r.workers.Go(func() {
		// Thousands of closes would delay the last replies of other sessions, so none begins before those.
		loops.Wait()
		for _, s := range r.streams {
			r.work(&r.workers, s, s.finish)
		}
	})
}

func (l *closedLoop) run() error {
	for now := l.meter.Now(); ; {
		if now < l.meter.end() || l.sent == 0 {
			if err := l.fill(now); err != nil {
				return err
			}
		}
		if l.answered == l.sent {
			return nil
		}
		if err := l.receive(); err != nil {
			return err
		}
		now = l.meter.Now()
		before := l.answered
		if err := l.check(); err != nil {
			return err
		}
		if l.answered > l.sent {
			return l.balance()
		}
		l.record(now, before)
	}
}

// fill waits for room only if no reply is owed. Otherwise the room may depend on this goroutine receiving.
func (l *closedLoop) fill(now time.Duration) error {
	before := l.sent
	for ; l.sent < l.answered+l.window; l.sent++ {
		msg := l.Message(l.sent + 1)
		_, err := l.TrySend(msg)
		if err != nil && errors.Is(err, client.ErrBackPressure) {
			if l.sent > l.answered {
				break
			}
			_, err = l.Send(l.ctx, msg)
		}
		if err != nil {
			return err
		}
	}
	if l.sent > before {
		l.bursts[l.next%l.window] = burst{last: l.sent, at: now}
		l.next++
	}
	return nil
}

// record accounts for the messages answered after number done.
func (l *closedLoop) record(now time.Duration, done uint64) {
	l.meter.mu.Lock()
	defer l.meter.mu.Unlock()
	l.meter.count(now, l.answered-done)
	for done < l.answered {
		b := l.bursts[l.oldest%l.window]
		through := min(b.last, l.answered)
		if now >= l.meter.from {
			l.meter.record(now-b.at, through-done)
		}
		done = through
		if done == b.last {
			l.oldest++
		}
	}
}
