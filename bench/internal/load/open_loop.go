package load

import (
	"fmt"
	"time"
)

const (
	// minPause gathers messages into bursts above 10,000 a second, since each wake-up costs tens of
	// microseconds of CPU. The wait is part of their latency.
	minPause = 100 * time.Microsecond
	// maxPause is how soon a slow loop notices that it has been stopped.
	maxPause = 10 * time.Millisecond
)

// schedule deals the messages of an open loop to the sessions in turn, at even intervals. So a receiver
// can tell when a message was due from its number alone, and shares nothing with the sender.
type schedule struct {
	interval float64 // in nanoseconds
	sessions uint64
}

// due is the time of the k-th message of all, counting from 0.
func (s schedule) due(k uint64) time.Duration { return time.Duration(float64(k) * s.interval) }

// Due counts the messages of an open loop whose time has come. No later one has been sent.
func (r *Run) Due() int64 { return int64(r.Now().Seconds()*float64(r.plan.Rate)) + 1 }

func (r *Run) startOpenLoop() {
	plan := schedule{interval: float64(time.Second) / float64(r.plan.Rate), sessions: uint64(len(r.streams))}
	for _, s := range r.streams {
		r.work(&r.workers, s, func() error { return r.collect(s, plan) })
	}
	r.workers.Go(func() {
		if err := r.pace(plan); err != nil {
			r.fail(err)
			return
		}
		r.drain()
		for _, s := range r.streams {
			r.work(&r.workers, s, func() error { return s.Close(s.ctx) })
		}
	})
}

// drain keeps thousands of closes from delaying the last replies.
func (r *Run) drain() {
	var sent int64
	for _, s := range r.streams {
		sent += int64(s.sent)
	}
	for r.Answered() < sent && r.ctx.Err() == nil {
		time.Sleep(maxPause)
	}
}

// pace sends every message that is due before the end, however late.
func (r *Run) pace(plan schedule) error {
	sleeper, err := newSleeper()
	if err != nil {
		return err
	}
	defer sleeper.close()
	for k, turn := uint64(0), 0; plan.due(k) < r.end() && r.ctx.Err() == nil; {
		now := r.Now()
		if now-plan.due(k) > r.plan.Patience {
			return fmt.Errorf("the cluster cannot take %d messages a second: sending is %v behind", r.plan.Rate, r.plan.Patience)
		}
		horizon, full := min(now, r.end()-1), k+maxBurst
		for ; k < full && plan.due(k) <= horizon; k++ {
			s := r.streams[turn]
			if _, err := s.Send(s.ctx, s.Message(s.sent+1)); err != nil {
				return fmt.Errorf("session %d of %d: %w", turn+1, len(r.streams), err)
			}
			s.sent++
			turn++
			if turn == len(r.streams) {
				turn = 0
			}
		}
		if pause := max(plan.due(k), now+minPause) - r.Now(); pause > 0 && k < full {
			if err := sleeper.sleep(min(pause, maxPause)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Run) collect(s *stream, plan schedule) error {
	for {
		if err := s.receive(); ended(err) {
			return nil
		} else if err != nil {
			return err
		}
		now, before := r.Now(), s.answered
		if err := s.check(); err != nil {
			return err
		}
		r.mu.Lock()
		r.count(now, s.answered-before)
		for n := before; n < s.answered; n++ {
			if due := plan.due(n*plan.sessions + uint64(s.index)); due >= r.from {
				r.record(now-due, 1)
			}
		}
		r.mu.Unlock()
	}
}
