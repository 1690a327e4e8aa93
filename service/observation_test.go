package service

import (
	"context"
	"encoding/json"
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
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

// lastLine keeps the latest line.
type lastLine struct {
	onDuty
	control.Line
}

func (l *lastLine) Log(_ context.Context, line control.Line) { l.Line = line }

func (l *lastLine) logger() *slog.Logger {
	return (&replica{observation: newObservation(AgentConfig{Observer: l})}).Logger()
}

// The handler of slog.Default quotes keys and values, but writes the message as it is.
func TestAMessageCannotForgeALine(t *testing.T) {
	var last lastLine
	for given, want := range map[string]string{
		`a "plain" café \ bar`:        `a "plain" café \ bar`,
		"x\n2030/01/02 ERROR stopped": `"x\n2030/01/02 ERROR stopped"`,
		"\x1b[2J\u2028":               `"\x1b[2J\u2028"`,
		"\x9b":                        `"\x9b"`,
	} {
		last.logger().Info(given)
		require.Equal(t, want, last.Record.Message)
	}
}

func TestALinesSizeIncludesWhatItsLoggerHolds(t *testing.T) {
	var last lastLine
	text := strings.Repeat("x", 1<<20)
	last.logger().With("order", text).WithGroup(text).With("fill", text).Info("")
	require.Greater(t, last.Bytes, 3*len(text))
}

func TestALoggedSessionShowsWhoItIsAndNoInternals(t *testing.T) {
	s := &ClientSession{outbox: &outbox.Outbox{Session: 7}, name: sessionName{name: "gateway", principal: "desk"}}
	require.Equal(t, "[id=7 name=gateway principal=desk]", new(attrCopier).value(slog.AnyValue(s), 0).String())
	require.Equal(t, "<nil>", new(attrCopier).value(slog.AnyValue((*ClientSession)(nil)), 0).String())
}

func TestBytesOfANamedTypeStayBytes(t *testing.T) {
	type symbol []byte
	given := symbol("ACME")
	copied := new(attrCopier).value(slog.AnyValue(given), 0)
	clear(given)
	require.Equal(t, []byte("ACME"), copied.Any())
	require.Equal(t, []byte("{}"), new(attrCopier).value(slog.AnyValue(json.RawMessage("{}")), 0).Any())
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
