package load

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func runOn(t *testing.T, plan Plan, sessions ...*fakeSession) (Result, error) {
	t.Helper()
	var sources []Source
	for _, s := range sessions {
		sources = append(sources, s.source(new(numbers)))
	}
	require.NoError(t, plan.Validate(len(sources)))
	return Start(t.Context(), sources, plan).Wait()
}

func TestClosedLoopCountsOnlyTheMeasuredTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := &fakeSession{Delay: time.Millisecond}, &fakeSession{Delay: time.Millisecond}
		result, err := runOn(t, Plan{InFlight: 7, Warmup: 100 * time.Millisecond, Duration: time.Second}, a, b)
		require.NoError(t, err)
		require.Equal(t, []int{3, 4}, []int{a.mostWaiting, b.mostWaiting})
		require.InDelta(t, 7_000, result.PerSecond(), 0)
		require.EqualValues(t, 7_700, result.Total)
		require.EqualValues(t, a.sent+b.sent, result.Total)
		require.EqualValues(t, 7_007, result.Latency.TotalCount(), "the final drain has latencies too")
		require.InEpsilon(t, 1e6, result.Latency.Min(), 0.001)
		require.InEpsilon(t, 1e6, result.Latency.Max(), 0.001)
		require.True(t, a.closed && b.closed)
	})
}

func TestClosedLoopTimesEachMessageFromItsOwnBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// A receive takes a quarter of the window, so each message waits for four.
		result, err := runOn(t, Plan{InFlight: 4 * maxBurst, Warmup: 10 * time.Millisecond, Duration: 10 * time.Millisecond},
			&fakeSession{Delay: time.Millisecond})
		require.NoError(t, err)
		require.InEpsilon(t, 4e6, result.Latency.Min(), 0.001)
		require.InEpsilon(t, 4e6, result.Latency.Max(), 0.001)
	})
}

func TestClosedLoopReceivesUnderBackPressure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		result, err := runOn(t, Plan{InFlight: 100, Duration: time.Second}, &fakeSession{Room: 5, Delay: time.Millisecond})
		require.NoError(t, err)
		require.EqualValues(t, 5_000, result.Total)
	})
}

func TestAMessageIsAnsweredByItsLastReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := &fakeSession{Delay: time.Millisecond, Answer: func(echo client.Reply) []client.Reply {
			return []client.Reply{echo, {Payload: []byte("news")}, echo}
		}}
		// A batch holds two replies, so the three take two receives.
		result, err := Start(t.Context(), []Source{session.source(&numbers{parts: 2})}, Plan{InFlight: 1, Duration: time.Second}).Wait()
		require.NoError(t, err)
		require.EqualValues(t, 500, result.Total)
		require.InEpsilon(t, 2e6, result.Latency.Min(), 0.001)
	})
}

func TestOpenLoopSendsExactlyItsSchedule(t *testing.T) {
	a, b, c := new(fakeSession), new(fakeSession), new(fakeSession)
	result, err := runOn(t, Plan{Rate: 100_000, Warmup: 20 * time.Millisecond, Duration: 80 * time.Millisecond}, a, b, c)
	require.NoError(t, err)
	require.Equal(t, []uint64{3_334, 3_333, 3_333}, []uint64{a.sent, b.sent, c.sent})
	require.EqualValues(t, 10_000, result.Total)
	require.EqualValues(t, 8_000, result.Latency.TotalCount())
	require.Positive(t, result.Latency.Min(), "no message may leave before it is due")
}

func TestOpenLoopChargesAStallToEveryMessageDueInIt(t *testing.T) {
	const stall = 200 * time.Millisecond
	session := &fakeSession{StallAt: 500, Stall: stall}
	run := Start(t.Context(), []Source{session.source(new(numbers))}, Plan{Rate: 10_000, Duration: 2 * stall})
	result, err := run.Wait()
	require.NoError(t, err)
	require.EqualValues(t, 4_000, result.Latency.TotalCount())
	require.GreaterOrEqual(t, result.Latency.Max(), int64(stall))
	// A quarter of all were due in the first half of the stall. Timed from their sends, one would be slow.
	require.GreaterOrEqual(t, result.Latency.ValueAtPercentile(76), int64(stall/2))
}

func TestTheLongestGapIsTakenOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := &fakeSession{Delay: time.Millisecond, Answer: func(echo client.Reply) []client.Reply {
			if echo.Cause == 10 {
				time.Sleep(300 * time.Millisecond)
			}
			return []client.Reply{echo}
		}}
		run := Start(t.Context(), []Source{session.source(new(numbers))}, Plan{InFlight: 1, Duration: UntilStopped})
		require.True(t, run.Sleep(time.Second))
		require.Equal(t, 301*time.Millisecond, run.TakeLongestGap())
		require.True(t, run.Sleep(time.Second))
		require.Equal(t, time.Millisecond, run.TakeLongestGap())
		run.Stop()
		result, err := run.Wait()
		require.NoError(t, err)
		require.Equal(t, 2*time.Second, result.Elapsed)
	})
}

func TestFaultsAreCaught(t *testing.T) {
	type replies = []client.Reply
	faults := []struct {
		name, want string
		answer     func(echo client.Reply) replies
	}{
		{"wrong", "wrong content", func(r client.Reply) replies { r.Payload[7] ^= 1; return replies{r} }},
		{"lost", "answers message 6, where message 5 was due", func(client.Reply) replies { return nil }},
		{"repeated", "answers message 5, where message 6 was due", func(r client.Reply) replies { return replies{r, r} }},
		{"misnumbered", "reply 4 arrived where reply 5 was due", func(r client.Reply) replies { r.Number = 4; return replies{r} }},
	}
	for loop, plan := range map[string]Plan{"closed": {InFlight: 8, Duration: time.Minute}, "open": {Rate: 1_000, Duration: time.Minute}} {
		for _, fault := range faults {
			t.Run(loop+"/"+fault.name, func(t *testing.T) {
				session := &fakeSession{Answer: at(5, fault.answer)}
				_, err := runOn(t, plan, session)
				require.ErrorContains(t, err, fault.want)
				require.True(t, session.closed)
			})
		}
	}
}

// at spoils the answer to one message.
func at(n uint64, answer func(client.Reply) []client.Reply) func(client.Reply) []client.Reply {
	return func(echo client.Reply) []client.Reply {
		if echo.Cause == n {
			return answer(echo)
		}
		return []client.Reply{echo}
	}
}

func TestFaultsAtTheVeryEndAreCaught(t *testing.T) {
	lose := func(client.Reply) []client.Reply { return nil }
	t.Run("open loop, lost", func(t *testing.T) {
		_, err := runOn(t, Plan{Rate: 1_000, Duration: 10 * time.Millisecond, Patience: 500 * time.Millisecond}, &fakeSession{Answer: at(10, lose)})
		require.ErrorContains(t, err, "no message was answered for 500ms, after 9 had been")
	})
	t.Run("open loop, surplus", func(t *testing.T) {
		surplus := func(r client.Reply) []client.Reply {
			return []client.Reply{r, {Cause: 11, Payload: new(numbers).Message(11)}}
		}
		_, err := runOn(t, Plan{Rate: 1_000, Duration: 10 * time.Millisecond}, &fakeSession{Answer: at(10, surplus)})
		require.ErrorContains(t, err, "10 messages were sent and 11 answered")
	})
	synctest.Test(t, func(t *testing.T) {
		plan := Plan{InFlight: 1, Duration: 10 * time.Millisecond}
		_, err := runOn(t, plan, &fakeSession{Delay: time.Millisecond, Answer: at(10, lose)})
		require.ErrorContains(t, err, "no message was answered for 30s, after 9 had been")

		// The news fills the last batch, so the repeat is seen only after the close.
		late := func(r client.Reply) []client.Reply { return []client.Reply{r, {}, r} }
		_, err = runOn(t, plan, &fakeSession{Delay: time.Millisecond, Answer: at(10, late)})
		require.ErrorContains(t, err, "answers message 10, where message 11 was due")
	})
}

func TestTheContextEndsARun(t *testing.T) {
	for _, plan := range []Plan{{InFlight: 1, Duration: UntilStopped}, {Rate: 1, Duration: UntilStopped}} {
		ctx, cancel := context.WithCancelCause(t.Context())
		// The fake has replies ready whatever its context, as a real session under load has.
		run := Start(ctx, []Source{new(fakeSession).source(new(numbers))}, plan)
		cause := errors.New("interrupted")
		cancel(cause)
		_, err := run.Wait()
		require.ErrorIs(t, err, cause)
	}
}

func TestAMessageCostsNoAllocation(t *testing.T) {
	const messages = 2_000_000
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run := Start(t.Context(), []Source{{new(mirror), new(numbers)}}, Plan{InFlight: 16, Duration: UntilStopped})
	for run.Answered() < messages {
		require.True(t, run.Sleep(10*time.Millisecond))
	}
	run.Stop()
	_, err := run.Wait()
	require.NoError(t, err)
	runtime.ReadMemStats(&after)
	require.Less(t, after.Mallocs-before.Mallocs, uint64(messages/100))
}

func TestValidate(t *testing.T) {
	for want, plan := range map[string]Plan{
		"not 0 and 0":              {Duration: time.Second},
		"not 5 and 5":              {InFlight: 5, Rate: 5, Duration: time.Second},
		"not -1 and 0":             {InFlight: -1, Duration: time.Second},
		"positive duration":        {InFlight: 5},
		"fewer than one for each":  {InFlight: 1, Duration: time.Second},
		"no message is due within": {Rate: 1, Duration: time.Millisecond},
	} {
		require.ErrorContains(t, plan.Validate(2), want)
	}
}

// BenchmarkClosedLoop gives the generator's own ceiling.
func BenchmarkClosedLoop(b *testing.B) {
	result, err := Start(b.Context(), []Source{{new(mirror), new(numbers)}}, Plan{InFlight: 16_384, Duration: time.Second}).Wait()
	require.NoError(b, err)
	b.ReportMetric(result.PerSecond(), "messages/s")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkOpenLoop gives the latency that pacing alone adds at 100,000 a second.
func BenchmarkOpenLoop(b *testing.B) {
	result, err := Start(b.Context(), []Source{new(fakeSession).source(new(numbers))}, Plan{Rate: 100_000, Duration: time.Second}).Wait()
	require.NoError(b, err)
	b.ReportMetric(float64(result.Latency.ValueAtPercentile(50))/1000, "p50-µs")
	b.ReportMetric(float64(result.Latency.ValueAtPercentile(99))/1000, "p99-µs")
	b.ReportMetric(0, "ns/op")
}
