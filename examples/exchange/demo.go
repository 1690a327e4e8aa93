package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderflow"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
)

const (
	demoSeed   = 1
	demoOrders = 1_000_000
	demoKills  = 2
)

func demoCommand() *cobra.Command {
	var count uint32
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Match generated orders on three temporary nodes while their leader is killed",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return demo(ctx, newConsole(cmd), int(count))
		},
	}
	cmd.Flags().Uint32Var(&count, "count", demoOrders, "how many orders to generate")
	return cmd
}

func demo(ctx context.Context, out *console, count int) error {
	out.say("Matching %d generated orders, and killing the leader %d times on the way.", count, demoKills)
	orders := orderflow.Generate(demoSeed, count)
	if err := (drill{out: out, orders: orders, kills: demoKills, withSink: newAudit(orders).check}).run(ctx); err != nil {
		return err
	}
	out.say("The reports equal a local book's: none lost, repeated or out of order.")
	return nil
}

// audit is a feed.Sink that compares each report with what a local book gives for the same orders.
type audit struct {
	venue    *venue.Venue
	orders   []trading.Order
	row      int              // of the last order that the book has applied
	expected []trading.Report // for that row
	matched  int              // how many of expected have arrived
	err      error            // the first difference
}

func newAudit(orders []trading.Order) *audit {
	a := &audit{orders: orders}
	a.venue = venue.New(venue.Reports(func(_ venue.Session, r trading.Report) { a.expected = append(a.expected, r) }))
	return a
}

// check runs stream, and fails unless it writes exactly the local book's reports.
func (a *audit) check(stream func(feed.Sink) error) error {
	if err := stream(a); err != nil {
		return err
	}
	if a.err == nil && a.advance() {
		return fmt.Errorf("row %d: expected %+v, got no more reports", a.row, a.expected[a.matched])
	}
	return a.err
}

func (a *audit) Write(row int, got trading.Report) {
	switch {
	case a.err != nil:
	case !a.advance():
		a.err = fmt.Errorf("row %d: expected no more reports, got %+v", row, got)
	case row != a.row || got != a.expected[a.matched]:
		a.err = fmt.Errorf("expected %+v for row %d, got %+v for row %d", a.expected[a.matched], a.row, got, row)
	default:
		a.matched++
	}
}

func (a *audit) Flush(feed.Progress) error { return a.err }

// advance makes expected[matched] the next report, and returns false if there is none.
func (a *audit) advance() bool {
	if a.matched == len(a.expected) && a.row < len(a.orders) {
		a.expected, a.matched = a.expected[:0], 0
		a.venue.Apply(venue.Sender{Session: 1}, a.orders[a.row])
		a.row++
	}
	return a.matched < len(a.expected)
}
