// Package feed is the exchange's client: it streams orders into a session on one goroutine, and hands on
// their reports from another. It has no code for failover, because a Lockstep session needs none.
package feed

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
)

// gracePeriod is how long a feed that is stopped early waits for the reports of what it has sent.
const gracePeriod = 3 * time.Second

// Session is the part of a *client.Session that a feed uses.
type Session interface {
	Send(ctx context.Context, msg []byte) (uint64, error)
	Flush(ctx context.Context) error
	ReceiveBatch(ctx context.Context, dst []client.Reply) ([]client.Reply, error)
	Close(ctx context.Context) error
}

// Sink takes reports in the order of events, on the receiving goroutine.
type Sink interface {
	// Write takes a report and the row, counting from 1, of the order that caused it.
	Write(row int, r book.Report)
	// Flush follows each batch of reports. An error ends the feed.
	Flush() error
}

// Summary describes a finished feed.
type Summary struct {
	Orders, Reports, Trades, Rejections int
	// Elapsed runs from the first order to the last report.
	Elapsed time.Duration
	// LongestGap is the longest time without a report while an order was waiting for one.
	LongestGap time.Duration
}

// progress is all that the two goroutines share.
type progress struct {
	answered atomic.Int64 // the last row with a report
	// resumed is when the sender last sent with nothing outstanding. No gap begins before it.
	resumed atomic.Pointer[time.Time]
}

// Run calls script to send orders, gives sink every report that they cause, and closes the session.
// The session must be new, so that an order's message number is its row.
//
// If ctx ends or script fails, the orders already sent still trade. So Run waits a little for their
// reports, and its error says which rows, if any, have an unknown outcome.
func Run(ctx context.Context, session Session, sink Sink, script func(context.Context, *Sender) error) (Summary, error) {
	sending, stopSending := context.WithCancelCause(ctx)
	defer stopSending(nil)
	receiving, stopReceiving := context.WithCancel(context.WithoutCancel(ctx))
	defer stopReceiving()

	shared := new(progress)
	sender := &Sender{session: session, shared: shared}
	receiver := &receiver{session: session, shared: shared, sink: sink}
	received := make(chan error, 1)
	go func() {
		err := receiver.run(receiving)
		if err != nil {
			stopSending(err)
		}
		received <- err
	}()

	err := script(sending, sender)
	if err == nil {
		// An interrupted Close gives up on the orders in flight; an interrupted Settle leaves them their grace.
		err = sender.Settle(sending)
	}
	if err == nil {
		err = session.Close(sending)
	}
	if err != nil {
		err = cmp.Or(context.Cause(sending), err)
		if !Abandon(ctx, session) {
			stopReceiving()
		}
	}
	err = cmp.Or(err, <-received)

	summary := receiver.summary
	if err == nil && summary.Orders != sender.sent {
		err = fmt.Errorf("expected reports up to row %d, got them up to row %d", sender.sent, summary.Orders)
	}
	if err != nil {
		return summary, fmt.Errorf("%w (%s)", err, describeOutcome(sender.sent, receiver.delivered))
	}
	if summary.Orders > 0 {
		summary.Elapsed = receiver.lastReport.Sub(sender.began)
	}
	return summary, nil
}

// Abandon closes a session, even if ctx has ended, but waits only a little for the cluster to agree.
// It reports whether the cluster did.
func Abandon(ctx context.Context, session Session) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), gracePeriod)
	defer cancel()
	return session.Close(ctx) == nil
}

func describeOutcome(sent, delivered int) string {
	switch {
	case sent == 0:
		return "no order was sent"
	case delivered < sent:
		return fmt.Sprintf("rows 1 to %d were sent; the outcome of row %d and later is unknown", sent, delivered+1)
	}
	return fmt.Sprintf("rows 1 to %d were sent, and all are reported", sent)
}
