package workload

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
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

// FinishAndProbe waits for the crowd to finish, and then runs the last client. That sleeps past every other
// timer with no traffic to move time on, and sends a message, by which the checks see any that is overdue.
func (c *Crowd) FinishAndProbe(ctx context.Context) error {
	c.Finish()
	select {
	case <-c.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		err := (&user{Crowd: c, name: "probe"}).withSession(ctx, func(s *session) error {
			if err := s.sleep(ctx, maxDelay); err != nil {
				return err
			}
			return s.call(ctx, Request{Op: Read})
		})
		// On a busy machine its session may expire.
		if !errors.Is(err, client.ErrClosed) {
			return err
		}
	}
}
