package main

import (
	"context"
	"encoding/json"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// gateway keeps nothing for an order in flight: the reply brings the trace back.
type gateway struct {
	session *client.Session
	tracer  trace.Tracer
}

func (g gateway) send(ctx context.Context, symbol string) error {
	ctx, span := g.tracer.Start(ctx, "send order", trace.WithSpanKind(trace.SpanKindProducer))
	defer span.End()
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	msg, _ := json.Marshal(order{Traceparent: carrier["traceparent"], Symbol: symbol})
	_, err := g.session.Send(ctx, msg)
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	return err
}

// receive calls handle within the trace of the next reply's order.
func (g gateway) receive(ctx context.Context, handle func(context.Context, acceptance)) error {
	reply, err := g.session.Receive(ctx)
	if err != nil {
		return err
	}
	var a acceptance
	if err := json.Unmarshal(reply.Payload, &a); err != nil {
		return err
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": a.Traceparent})
	ctx, span := g.tracer.Start(ctx, "receive acceptance", trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
		attribute.Int64("lockstep.position", int64(a.Position)),
		attribute.String("lockstep.cluster_time", a.Time.Format(time.RFC3339Nano)),
	))
	defer span.End()
	handle(ctx, a)
	return nil
}
