// Package engine is the exchange as a Lockstep service. It is all the code that replication asks for:
// decode a message, apply it to the book, offer the reports, and write or read a snapshot.
package engine

import (
	"io"

	"github.com/lockstep-rsm/lockstep/examples/exchange/book"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

// replier is the part of a *service.ClientSession that the engine uses.
type replier interface {
	Offer(reply []byte) bool
}

type engine struct {
	service.Base
	book *book.Book

	// These are empty between messages, so they are no part of a snapshot.
	sender replier
	reply  []byte
}

// New returns an exchange with an empty book. Pass it to cluster.Start as the factory.
func New() service.ClusteredService { return &engine{book: book.Empty()} }

func (e *engine) OnStart(_ service.Cluster, snapshot *service.Snapshot) (err error) {
	if snapshot != nil {
		e.book, err = book.Restore(snapshot)
	}
	return err
}

func (e *engine) OnTakeSnapshot(w io.Writer) error { return e.book.WriteSnapshot(w) }

func (e *engine) OnSessionMessage(s *service.ClientSession, msg []byte) { e.handle(s, msg) }

// handle answers every message, whatever its bytes. A committed message that panicked would stop every
// replica, and stop each again on replay.
func (e *engine) handle(sender replier, msg []byte) {
	e.sender = sender
	if order, ok := wire.DecodeOrder(msg); ok {
		e.book.Apply(order, e.report)
	} else {
		e.report(book.Report{Event: book.Rejected, Reason: book.Malformed})
	}
	e.offer()
	e.sender = nil
}

func (e *engine) report(r book.Report) {
	if len(e.reply) == wire.MaxReportsPerReply*wire.ReportSize {
		e.offer()
	}
	e.reply = wire.AppendReport(e.reply, r)
}

// offer ignores a refusal. It means that the session is closing, and the order stands all the same.
func (e *engine) offer() {
	e.sender.Offer(e.reply)
	e.reply = e.reply[:0]
}
