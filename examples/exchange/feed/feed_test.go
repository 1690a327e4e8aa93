package feed_test

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

// The tests here run on synctest's clock, where waiting takes no time and durations are exact.

// fakeSession queues messages as a real session does, and answers each with one report.
type fakeSession struct {
	// apply runs before each message is answered: the place to stall, or to spoil the reply.
	apply func(*client.Reply)

	queue   chan uint64
	replies chan client.Reply
	flushed chan struct{}
	stop    chan struct{}
	sent    uint64
	applied atomic.Uint64
	closed  bool
	end     client.ClosedError
}

func startFake(t testing.TB, apply func(*client.Reply)) *fakeSession {
	f := &fakeSession{
		apply:   apply,
		queue:   make(chan uint64, 1<<14),
		replies: make(chan client.Reply, 1<<14),
		flushed: make(chan struct{}, 1),
		stop:    make(chan struct{}),
	}
	t.Cleanup(func() { close(f.stop) })
	go f.serve()
	return f
}

func (f *fakeSession) serve() {
	payload := wire.AppendReport(nil, trading.Report{Event: trading.Trade})
	var reply client.Reply
	for {
		select {
		case <-f.stop:
			return
		case n := <-f.queue:
			reply = client.Reply{Number: n, Cause: n, Payload: payload}
			f.apply(&reply)
			f.replies <- reply
			f.applied.Store(n)
			select {
			case f.flushed <- struct{}{}:
			default:
			}
		}
	}
}

func (f *fakeSession) Send(context.Context, []byte) (uint64, error) {
	f.sent++
	f.queue <- f.sent
	return f.sent, nil
}

func (f *fakeSession) Flush(ctx context.Context) error {
	for f.applied.Load() < f.sent {
		select {
		case <-f.flushed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (f *fakeSession) ReceiveBatch(ctx context.Context, dst []client.Reply) ([]client.Reply, error) {
	select {
	case reply, ok := <-f.replies:
		if !ok {
			return nil, &f.end
		}
		return append(dst[:0], reply), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (f *fakeSession) Close(ctx context.Context) error {
	err := f.Flush(ctx)
	if err == nil && !f.closed {
		f.closed = true
		close(f.replies)
	}
	return err
}

type countingSink struct {
	reports int
	err     error
}

func (c *countingSink) Write(int, trading.Report) { c.reports++ }
func (c *countingSink) Flush(feed.Progress) error { return c.err }

func sending(n int) feed.Script {
	orders := make([]trading.Order, n)
	return func(ctx context.Context, s *feed.Sender) error { return s.Send(ctx, orders) }
}

func TestTheClusterNeverGetsMoreThanTheRateEvenAfterAStall(t *testing.T) {
	const stall = 2700 * time.Millisecond
	for _, rate := range []int{1, 7, 20, 33, 1000} {
		synctest.Test(t, func(t *testing.T) {
			var applied []time.Time
			session := startFake(t, func(r *client.Reply) {
				if int(r.Cause) == rate+rate/2+1 {
					time.Sleep(stall)
				}
				applied = append(applied, time.Now())
			})
			summary, err := feed.Run(t.Context(), session, &countingSink{}, func(ctx context.Context, s *feed.Sender) error {
				return s.SendAtRate(ctx, make([]trading.Order, 5*rate), rate)
			})
			require.NoError(t, err)
			require.Len(t, applied, 5*rate)
			for i := rate; i < len(applied); i++ {
				require.GreaterOrEqual(t, applied[i].Sub(applied[i-rate]), time.Second, "rate %d, order %d", rate, i+1)
			}
			require.LessOrEqual(t, summary.Elapsed, 5*time.Second+stall, "rate %d is not reached", rate)
		})
	}
}

func TestAGapIsAStallOfTheClusterAndNotAPauseOfTheSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := startFake(t, func(r *client.Reply) {
			if r.Cause == 15 {
				time.Sleep(time.Second)
			}
		})
		summary, err := feed.Run(t.Context(), session, &countingSink{}, func(ctx context.Context, s *feed.Sender) error {
			require.NoError(t, sending(10)(ctx, s))
			require.NoError(t, s.Settle(ctx))
			time.Sleep(time.Minute)
			return sending(10)(ctx, s)
		})
		require.NoError(t, err)
		require.Equal(t, feed.Summary{
			Progress: feed.Progress{Reply: 20, Orders: 20, Reports: 20, Trades: 20}, Sent: 20, Elapsed: 61 * time.Second, LongestGap: time.Second,
		}, summary)
	})
}

func TestAnInterruptedFeedSaysWhatBecameOfItsOrders(t *testing.T) {
	for _, c := range []struct {
		stall   time.Duration
		reports int
		want    string
	}{
		{time.Second, 10, "interrupted (rows 1 to 10 were sent, and all are reported)"},
		{time.Hour, 6, "interrupted (rows 1 to 10 were sent; the outcome of row 7 and later is unknown)"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, interrupt := context.WithCancelCause(t.Context())
			session := startFake(t, func(r *client.Reply) {
				if r.Cause == 7 {
					synctest.Wait()
					interrupt(errors.New("interrupted"))
					select {
					case <-time.After(c.stall):
					case <-t.Context().Done():
					}
				}
			})
			var sink countingSink
			_, err := feed.Run(ctx, session, &sink, sending(10))
			require.EqualError(t, err, c.want)
			require.Equal(t, c.reports, sink.reports)
		})
	}
}

func TestAFailingSinkStopsTheSending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full := errors.New("disk full")
		session := startFake(t, func(*client.Reply) {})
		_, err := feed.Run(t.Context(), session, &countingSink{err: full}, func(ctx context.Context, s *feed.Sender) error {
			return s.SendAtRate(ctx, make([]trading.Order, 100), 1)
		})
		require.ErrorIs(t, err, full)
		require.EqualValues(t, 1, session.sent)
	})
}

func TestASessionThatLosesPartOfASweepIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := startFake(t, func(r *client.Reply) {
			if r.Cause == 3 {
				r.Payload = bytes.Clone(r.Payload)
				wire.Continue(r.Payload)
			}
		})
		session.end.RepliesLost = true
		_, err := feed.Run(t.Context(), session, &countingSink{}, sending(3))
		require.ErrorIs(t, err, client.ErrClosed)
		require.ErrorContains(t, err, "the outcome of row 3 and later is unknown")
	})
}

func TestRepliesThatAreNotTheExchangesAreAnError(t *testing.T) {
	for want, spoil := range map[string]func(*client.Reply){
		"are not reports": func(r *client.Reply) { r.Payload = []byte("42") },
		"expected reports for row 1, got them for row 2":     func(r *client.Reply) { r.Cause++ },
		"expected reports up to row 3, got them up to row 2": func(r *client.Reply) { r.Cause %= 3 },
	} {
		synctest.Test(t, func(t *testing.T) {
			_, err := feed.Run(t.Context(), startFake(t, spoil), &countingSink{}, sending(3))
			require.ErrorContains(t, err, want)
		})
	}
}
