package feed

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

const repliesPerBatch = 4096

// receiver belongs to its own goroutine until run returns.
type receiver struct {
	session    Session
	shared     *progress
	sink       Sink
	reports    []book.Report
	summary    Summary
	delivered  int // the last row whose reports the sink is sure to have in full
	lastReport time.Time
}

func (r *receiver) run(ctx context.Context) error {
	buffer := make([]client.Reply, 0, repliesPerBatch)
	for {
		replies, err := r.session.ReceiveBatch(ctx, buffer)
		if err != nil {
			// Every end of a session is ErrClosed, so that alone does not mean that all went well.
			if end, ok := errors.AsType[*client.ClosedError](err); ok && !end.RepliesLost {
				return nil
			}
			return err
		}
		r.noteGap()
		for _, reply := range replies {
			if err := r.deliver(reply); err != nil {
				return err
			}
		}
		r.shared.answered.Store(int64(r.summary.Orders))
		if err := r.sink.Flush(); err != nil {
			return err
		}
		r.delivered = r.summary.Orders
		if len(r.reports) == wire.MaxReportsPerReply {
			r.delivered--
		}
		r.lastReport = time.Now()
	}
}

func (r *receiver) noteGap() {
	if resumed := r.shared.resumed.Load(); resumed != nil {
		r.summary.LongestGap = max(r.summary.LongestGap, min(time.Since(r.lastReport), time.Since(*resumed)))
	}
}

func (r *receiver) deliver(reply client.Reply) error {
	// The exchange answers every order, in one reply or several.
	row, last := int(reply.Cause), r.summary.Orders
	if row == 0 || row != last && row != last+1 {
		return fmt.Errorf("reply %d: expected reports for row %d, got them for row %d", reply.Number, last+1, row)
	}
	var ok bool
	if r.reports, ok = wire.AppendDecodedReports(r.reports[:0], reply.Payload); !ok {
		return fmt.Errorf("reply %d: its %d bytes are not reports; is this cluster running the exchange?", reply.Number, len(reply.Payload))
	}
	r.summary.Orders = row
	r.summary.Reports += len(r.reports)
	for _, report := range r.reports {
		switch report.Event {
		case book.Trade:
			r.summary.Trades++
		case book.Rejected:
			r.summary.Rejections++
		}
		r.sink.Write(row, report)
	}
	return nil
}
