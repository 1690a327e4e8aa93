package workload

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
)

// A sleeper sets a timer, and does nothing until that has fired.
func init() {
	addKind(kind{name: "sleeper", run: func(ctx context.Context, u *user) error {
		return u.withSession(ctx, func(s *session) (err error) {
			for err == nil && u.pause(ctx, 2) {
				err = s.sleep(ctx, time.Duration(u.random.Int64N(int64(maxDelay))))
			}
			return err
		})
	}})
}

func (s *session) sleep(ctx context.Context, delay time.Duration) error {
	if err := s.call(ctx, Request{Op: schedule, Key: alarmKey, Value: int64(delay)}); err != nil {
		return err
	}
	select {
	case <-s.rang:
		return nil
	case <-s.drained:
		return s.end
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Probe is the last client of a run. It sleeps past every other timer with no traffic to move time on,
// and then sends a message, by which the checks see any timer that is overdue.
func Probe(ctx context.Context, addresses []string, record history.Recorder) error {
	u := &user{Crowd: &Crowd{config: CrowdConfig{Addresses: addresses}, record: record}, name: "probe", random: rand.New(rand.NewPCG(0, 0))}
	return u.withSession(ctx, func(s *session) error {
		if err := s.sleep(ctx, maxDelay); err != nil {
			return err
		}
		return s.call(ctx, Request{Op: Read})
	})
}
