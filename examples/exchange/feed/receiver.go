package feed

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

// repliesPerBatch is large because a sink may sync a file for each batch.
const repliesPerBatch = 1 << 15

// receiver belongs to its own goroutine until run returns.
type receiver struct {
	session    Session
	shared     *shared
	sink       Sink
	reports    []trading.Report
	summary    Summary // its Progress is what the sink has flushed
	lastReport time.Time
}

func (r *receiver) run(ctx context.Context) error {
	buffer := make([]client.Reply, 0, repliesPerBatch)
	progress := r.summary.Progress
	for {
		r.share(progress)
		replies, err := r.session.ReceiveBatch(ctx, buffer)
		if err != nil {
			// Every end of a session is ErrClosed, so that alone does not mean that all went well.
			if end, ok := errors.AsType[*client.ClosedError](err); ok && !end.RepliesLost && end.Err == nil {
				return nil
			}
			return err
		}
		r.noteGap()
		for _, reply := range replies {
			if err := r.deliver(&progress, reply); err != nil {
				return err
			}
		}
		if err := r.sink.Flush(progress); err != nil {
			return err
		}
		r.summary.Progress, r.lastReport = progress, time.Now()
	}
}

func (r *receiver) share(p Progress) {
	r.shared.answered.Store(int64(p.Orders))
	if p.Cancelling == 0 {
		r.shared.finished.Store(int64(p.Orders))
	}
	select {
	case r.shared.moved <- struct{}{}:
	default:
	}
}

func (r *receiver) noteGap() {
	if resumed := r.shared.resumed.Load(); resumed != nil {
		r.summary.LongestGap = max(r.summary.LongestGap, min(time.Since(r.lastReport), time.Since(*resumed)))
	}
}

func (r *receiver) deliver(p *Progress, reply client.Reply) error {
	// The exchange answers every order, in one reply or several.
	row := int(reply.Cause)
	if row != 0 && row != p.Orders+1 {
		return fmt.Errorf("reply %d: expected reports for row %d, got them for row %d", reply.Number, p.Orders+1, row)
	}
	var ok bool
	r.reports, ok = wire.DecodeReports(r.reports[:0], reply.Payload)
	if !ok {
		return fmt.Errorf("reply %d: its %d bytes are not reports; is this cluster running the exchange?", reply.Number, len(reply.Payload))
	}
	p.Reply = reply.Number
	if row != 0 && !wire.Continued(reply.Payload) {
		p.Orders = row
	}
	p.Reports += len(r.reports)
	for _, report := range r.reports {
		switch report.Event {
		case trading.Trade:
			p.Trades++
		case trading.Rejected:
			p.Rejections++
		case trading.Cancelling:
			p.Cancelling++
		case trading.CancelledAll:
			p.Cancelling--
		}
		r.sink.Write(row, report)
	}
	return nil
}
