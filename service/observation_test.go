package service

import (
	"context"
	"log/slog"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/control"
)

// onDuty takes lines from Info up, and drops them.
type onDuty struct{}

func (onDuty) Duty(Term) control.Duty            { return control.Duty{Counts: true, Logs: true} }
func (onDuty) LoggerTaken()                      {}
func (onDuty) Level() slog.Level                 { return slog.LevelInfo }
func (onDuty) Log(context.Context, control.Line) {}

// hotCalls are what a service may do for each message, as a leader.
func hotCalls() (calls map[string]func(), log *slog.Logger) {
	r := &replica{observation: newObservation(AgentConfig{Observer: onDuty{}}), position: Position{Entry: 1}, time: 1}
	counter, labelled := r.Counter("plain", "Help"), r.Counter("labelled", "Help", "side", "symbol")
	gauge, histogram := r.Gauge("gauge", "Help"), r.Histogram("histogram", "Help", []float64{1, 2, 5, 10, 20, 50, 100})
	log, symbol := r.Logger(), []byte("ACME")
	r.observation.beginBatch(1)
	return map[string]func(){
		"Inc":          counter.Inc,
		"WithInc":      func() { labelled.With("buy", string(symbol)).Inc() },
		"Set":          func() { gauge.Set(7) },
		"Observe":      func() { histogram.Observe(7) },
		"DisabledLine": func() { log.LogAttrs(context.Background(), slog.LevelDebug, "filled", slog.Int("size", len(symbol))) },
	}, log
}

func TestAnUpdateOrADisabledLineAllocatesNothing(t *testing.T) {
	calls, _ := hotCalls()
	for name, call := range calls {
		require.Zero(t, testing.AllocsPerRun(100, call), name)
	}
}

func TestANamedNumberStaysANumberUnlessItHasAText(t *testing.T) {
	type price int64
	type rate float32
	for given, want := range map[any]any{SessionID(7): uint64(7), price(-7): int64(-7), rate(0.5): 0.5, slog.LevelWarn: "WARN"} {
		require.Equal(t, want, new(attrCopier).value(slog.AnyValue(given), 0).Any())
	}
}

func TestMetricsCannotBeCompared(t *testing.T) {
	for _, handle := range []any{Counter{}, Gauge{}, Histogram{}} {
		require.False(t, reflect.TypeOf(handle).Comparable())
	}
}

func BenchmarkObserving(b *testing.B) {
	calls, log := hotCalls()
	calls["CopiedLine"] = func() { log.Info("filled", "symbol", "ACME", "size", 100) }
	for name, call := range calls {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				call()
			}
		})
	}
}
