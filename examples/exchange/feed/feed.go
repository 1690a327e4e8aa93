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
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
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

// NamedSession is a session with a name and manual acks, which its sink gives.
type NamedSession interface {
	Session
	Applied() uint64
	Detach()
}

// Sink takes reports in the order of events, on the receiving goroutine.
type Sink interface {
	// Write takes a report and the row, counting from 1, of the order that caused it. The row is 0 for
	// what others' orders, timers and the later slices of a mass cancel cause.
	Write(row int, r trading.Report)
	// Flush follows each batch of reports. An error ends the feed.
	Flush(p Progress) error
}

// Progress is what a sink has been given.
type Progress struct {
	// Reply is the number of the last reply.
	Reply uint64
	// Orders is the last row that is answered in full.
	Orders                      int
	Reports, Trades, Rejections int
	// Cancelling counts the cancel_all orders that have begun and not ended.
	Cancelling int
}

// Summary describes a finished feed.
type Summary struct {
	Progress
	// Sent is how many of the orders this process sent, and Elapsed runs from the first of them to the last report.
	Sent    int
	Elapsed time.Duration
	// LongestGap is the longest time without a report while an order was waiting for one.
	LongestGap time.Duration
}

// shared is all that the two goroutines share.
type shared struct {
	answered atomic.Int64 // Progress.Orders
	finished atomic.Int64 // the same, as it last was with no mass cancel under way
	// moved has a token once those have changed, and is closed when they no longer will.
	moved chan struct{}
	// resumed is when the sender last sent with nothing outstanding. No gap begins before it.
	resumed atomic.Pointer[time.Time]
}

// Script sends the orders of a feed.
type Script func(context.Context, *Sender) error

// Run calls script to send orders, gives sink every report that they cause, and closes the session.
// The session must be new, so that an order's message number is its row.
//
// If ctx ends or script fails, the orders already sent still trade. So Run waits a little for their
// reports, and its error says which rows, if any, have an unknown outcome.
func Run(ctx context.Context, session Session, sink Sink, script Script) (Summary, error) {
	sender := &Sender{session: session}
	summary, err := run(ctx, sender, &receiver{session: session, sink: sink}, script, func() bool { return Abandon(ctx, session) })
	if err != nil {
		return summary, fmt.Errorf("%w (%s)", err, describeOutcome(sender.sent, summary.Orders))
	}
	return summary, nil
}

// Resume is Run for a session that an earlier process may have used, whose sink had got as far as from.
// The script must send only what is [Sender.Unsent]. On any failure the session is left open for the next process.
func Resume(ctx context.Context, session NamedSession, sink Sink, from Progress, script Script) (Summary, error) {
	applied := int(session.Applied())
	sender := &Sender{session: session, sent: applied, settled: applied}
	receiver := &receiver{session: session, sink: sink, summary: Summary{Progress: from}}
	return run(ctx, sender, receiver, script, func() bool { session.Detach(); return false })
}

// run calls leave after a failure. If that returns true, the remaining replies have arrived.
func run(ctx context.Context, sender *Sender, receiver *receiver, script Script, leave func() bool) (Summary, error) {
	sending, stopSending := context.WithCancelCause(ctx)
	defer stopSending(nil)
	receiving, stopReceiving := context.WithCancel(context.WithoutCancel(ctx))
	defer stopReceiving()

	sender.shared = &shared{moved: make(chan struct{}, 1)}
	receiver.shared = sender.shared
	received := make(chan error, 1)
	go func() {
		defer close(receiver.shared.moved)
		err := receiver.run(receiving)
		if err != nil {
			stopSending(err)
		}
		received <- err
	}()

	earlier := sender.sent
	err := script(sending, sender)
	if err == nil {
		// An interrupted Close gives up on the orders in flight; an interrupted finish leaves them their grace.
		err = sender.finish(sending)
	}
	if err == nil {
		err = sender.session.Close(sending)
	}
	if err != nil {
		err = cmp.Or(context.Cause(sending), err)
		if !leave() {
			stopReceiving()
		}
	}
	err = cmp.Or(err, <-received)

	summary := receiver.summary
	if err == nil && summary.Orders != sender.sent {
		err = fmt.Errorf("expected reports up to row %d, got them up to row %d", sender.sent, summary.Orders)
	}
	summary.Sent = sender.sent - earlier
	if err == nil && summary.Sent > 0 {
		summary.Elapsed = receiver.lastReport.Sub(sender.began)
	}
	return summary, err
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
