// Tracing shows a trace id on its way from a gateway, through a message and the service's log, to the reply, with
// OpenTelemetry. Each run sends an order for each symbol, and prints the spans. The node's log goes to standard error.
//
//	go run ./examples/tracing ACME
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func main() {
	if err := run(context.Background(), "tracing-data", os.Args[1:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, symbols []string, out io.Writer) (err error) {
	exporter, err := stdouttrace.New(stdouttrace.WithWriter(out))
	if err != nil {
		return err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))
	defer func() { err = errors.Join(err, provider.Shutdown(ctx)) }()
	node, err := cluster.Start(ctx, cluster.Config{Dir: dir}, newDesk)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	session, err := client.Dial(ctx, node.ClientConfig())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, session.Close(ctx)) }()

	g := gateway{session, provider.Tracer("gateway")}
	report := func(ctx context.Context, a acceptance) {
		fmt.Fprintf(out, "order %d is accepted, in trace %s\n", a.Number, trace.SpanContextFromContext(ctx).TraceID())
	}
	for _, symbol := range symbols {
		if err := g.send(ctx, symbol); err != nil {
			return err
		}
		if err := g.receive(ctx, report); err != nil {
			return err
		}
	}
	return nil
}
