package main

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service/servicetest"
)

func TestOneTraceCoversTheOrderItsLineAndItsReplyThroughAFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		logger := slog.New(slog.NewJSONHandler(&log, nil))
		c := clustertest.Start(t, newDesk, clustertest.Options{Simulate: true, Configure: func(c *cluster.Config) { c.Logger = logger }})
		recorder := tracetest.NewSpanRecorder()
		g := gateway{c.Dial(), sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test")}

		require.NoError(t, g.send(t.Context(), "ACME"))
		require.NoError(t, g.session.Flush(t.Context()))
		c.Stop(c.Leader())
		require.NoError(t, g.send(t.Context(), "INIT"))
		for range 2 {
			require.NoError(t, g.receive(t.Context(), func(context.Context, acceptance) {}))
		}
		require.NoError(t, g.session.Close(t.Context()))
		c.Stop(c.Running()...)

		type line struct {
			TraceID  string `json:"trace_id"`
			Position int64
		}
		var lines []line
		for text := range bytes.Lines(log.Bytes()) {
			if bytes.Contains(text, []byte(`"logger":"service"`)) {
				var l line
				require.NoError(t, json.Unmarshal(text, &l))
				lines = append(lines, l)
			}
		}
		spans := recorder.Ended()
		require.Len(t, spans, 4)
		require.Len(t, lines, 2)
		require.NotEqual(t, lines[0].TraceID, lines[1].TraceID)
		for i, l := range lines {
			sent, received := spans[i], spans[i+2]
			require.Equal(t, sent.SpanContext().TraceID().String(), l.TraceID)
			require.Equal(t, sent.SpanContext().TraceID(), received.SpanContext().TraceID())
			require.Equal(t, sent.SpanContext().SpanID(), received.Parent().SpanID())
			require.Contains(t, received.Attributes(), attribute.Int64("lockstep.position", l.Position))
		}
	})
}

func TestAnOrderNeedsNoTrace(t *testing.T) {
	c := servicetest.Start(t, newDesk, servicetest.Options{})
	require.Len(t, c.Open(servicetest.Client{}).Call([]byte(`{"Symbol": "ACME", "Traceparent": "nonsense"}`)), 1)
	require.Empty(t, c.Lines()[0].Attrs["trace_id"])
}

func TestTheProgramRuns(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), t.TempDir(), []string{"ACME"}, &out))
	match := regexp.MustCompile(`order 1 is accepted, in trace (\w{32})`).FindStringSubmatch(out.String())
	require.NotNil(t, match, out.String())
	require.Equal(t, 2, strings.Count(out.String(), `"SpanContext":{"TraceID":"`+match[1]), "both spans are printed")
}
