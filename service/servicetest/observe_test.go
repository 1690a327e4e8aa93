package servicetest_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/canonical"
	"github.com/lockstep-rsm/lockstep/service/servicetest"
)

// observed has a metric of each kind, and runs what a test gives it.
type observed struct {
	service.Base
	service.Cluster
	state  struct{ N int }
	calls  service.Counter
	level  service.Gauge
	sizes  service.Histogram
	starts func(*observed)
	gets   func(o *observed, msg []byte)
}

func (o observed) factory() service.ClusteredService { return &o }

func (o *observed) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	o.Cluster = c
	o.calls, o.level = c.Counter("calls_total", "Calls", "hook"), c.Gauge("level", "The level")
	o.sizes = c.Histogram("size", "Sizes", []float64{1, 10})
	err := canonical.Read(snapshot, &o.state)
	if o.starts != nil {
		o.starts(o)
	}
	return err
}

func (o *observed) note(hook string) {
	o.Logger().Debug(hook)
	o.calls.With(hook).Inc()
}

func (o *observed) OnTakeSnapshot(w io.Writer) error {
	o.note("snapshot")
	return canonical.Write(w, &o.state)
}

func (o *observed) OnQuery(service.Query) (service.Answer, error) {
	o.note("query")
	return service.Answer{}, nil
}

func (o *observed) OnConfigCheck(service.ConfigChange) error {
	o.note("check")
	return nil
}

func (o *observed) OnSessionMessage(_ *service.ClientSession, msg []byte) { o.gets(o, msg) }

func (o observed) after(t servicetest.TB, messages ...string) *servicetest.Cluster {
	c := servicetest.Start(t, o.factory, servicetest.Options{})
	s := c.Open(servicetest.Client{})
	for _, msg := range messages {
		s.Send([]byte(msg))
	}
	return c
}

func TestLinesAndCountsAppearOnce(t *testing.T) {
	c := observed{
		starts: func(o *observed) { o.level.Set(float64(o.state.N)) },
		gets: func(o *observed, msg []byte) {
			o.note("message")
			o.state.N++
			o.level.Set(float64(o.state.N))
			o.sizes.Observe(float64(len(msg)))
		},
	}.after(t, "one")
	c.Snapshot()
	s := c.Open(servicetest.Client{})
	s.Send([]byte("three"))
	require.NoError(t, c.SetConfig("name", "text"))
	c.Restart(0)
	_, err := c.Query(service.Query{})
	require.NoError(t, err)
	s.Send(nil)

	var messages []string
	for _, line := range c.Lines() {
		messages = append(messages, line.Message)
		_, replicated := line.Attrs["call"]
		require.Equal(t, line.Message == "message" || line.Message == "check", replicated, line)
	}
	require.Equal(t, []string{"message", "snapshot", "message", "check", "query", "message"}, messages)
	require.Equal(t, []float64{3, 1, 1, 1, 0, 3, 3, 8}, []float64{
		c.Metric("calls_total", "message"), c.Metric("calls_total", "snapshot"), c.Metric("calls_total", "check"), c.Metric("calls_total", "query"),
		c.Metric("calls_total", "never"), c.Metric("level"), c.Metric("size_count"), c.Metric("size_sum"),
	})
}

type endless struct{}

func (e endless) LogValue() slog.Value { return slog.GroupValue(slog.Any("e", e)) }

func TestALineIsCopiedAndHasItsPositionOutsideEveryGroup(t *testing.T) {
	c := observed{gets: func(o *observed, msg []byte) {
		o.state.N++
		log := o.Logger().With("shop", 7).WithGroup("order").With("kind", "buy")
		log.Warn("got", "text", msg, "state", &o.state, "error", errors.New("none"), slog.Group("in", "depth", 2))
	}}.after(t, "first", "second")
	require.Equal(t, servicetest.Line{Level: slog.LevelWarn, Message: "got", Attrs: map[string]string{
		"position": "3", "call": "1", "cluster_time": "2030-01-02 12:00:00 +0000 UTC", "shop": "7",
		"order.kind": "buy", "order.text": "first", "order.state": "&{N:1}", "order.error": "none", "order.in.depth": "2",
	}}, c.Lines()[0])

	c = observed{gets: func(o *observed, _ []byte) { o.Logger().Info("", "e", endless{}) }}.after(t, "")
	require.Equal(t, "...", c.Lines()[0].Attrs[strings.Repeat("e.", 16)+"e"])
}

type counting struct{ n *int }

func (c counting) String() string {
	*c.n++
	return ""
}

func TestMistakesWithTheLoggerAndMetricsFailTheTest(t *testing.T) {
	gets := func(do func(*observed)) observed { return observed{gets: func(o *observed, _ []byte) { do(o) }} }
	for want, o := range map[string]observed{
		"see also whether the logger's Enabled": gets(func(o *observed) {
			if o.Logger().Enabled(t.Context(), slog.LevelInfo) {
				o.Logger().Info("")
				_ = o.Offer(nil)
			}
		}),
		"or a logged value's method":                     gets(func(o *observed) { o.Logger().Info("", "n", counting{&o.state.N}) }),
		"the gauge level would be wrong after a restart": gets(func(o *observed) { o.level.Set(1) }),
		`"late" was declared outside OnStart`:            gets(func(o *observed) { o.Gauge("late", "Late") }),
		`"calls_total" was updated without values`:       gets(func(o *observed) { o.calls.Inc() }),
		`"level" has other labels`:                       gets(func(o *observed) { o.level.With("a").Set(1) }),
		"an amount that is negative":                     gets(func(o *observed) { o.calls.With("a").Add(-1) }),
		`"size" was given a value that is not finite`:    gets(func(o *observed) { o.sizes.Observe(math.NaN()) }),
		`the counter "lockstep_x" cannot be declared`:    {starts: func(o *observed) { o.Counter("lockstep_x", "X") }},
	} {
		require.Contains(t, strings.ReplaceAll(failureOf(func(t servicetest.TB) { o.after(t, "") }), `\"`, `"`), want)
	}
	require.Contains(t, failureOf(func(t servicetest.TB) { observed{}.after(t).Metric("size") }), `no metric "size"`)
	require.Contains(t, failureOf(func(t servicetest.TB) { observed{}.after(t).Metric("calls_total") }), "the test gives 0 values")
}

func TestSeriesBeyondTheLimitCountTogether(t *testing.T) {
	c := observed{gets: func(o *observed, _ []byte) {
		for i := range 1500 {
			o.calls.With(strconv.Itoa(i)).Inc()
		}
	}}.after(t, "")
	// The snapshots that check each step have made one series before.
	require.Equal(t, "1 0 501", fmt.Sprint(c.Metric("calls_total", "998"), c.Metric("calls_total", "999"), c.Metric("calls_total", "_other")))
}

func TestAZeroMetricIgnoresUpdates(t *testing.T) {
	require.NotPanics(t, func() {
		service.Counter{}.With("a").Inc()
		service.Gauge{}.With("a").Set(1)
		service.Histogram{}.With("a").Observe(1)
	})
}
