package consensus

import (
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/outbox"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// egress is a connection's writer. It copies released replies from the session's outbox to the socket. A client
// that does not read blocks this goroutine and nothing else.
type egress struct {
	*connection
	// firstReply is the one that the client has asked to start from.
	firstReply uint64
	window     *atomic.Uint64
	addresses  func() []string

	// outbox is nil until the connection is accepted.
	outbox *outbox.Outbox
	// maxMessageBytes and ackBytes are what the client was last told.
	maxMessageBytes, ackBytes int

	cursor run.Cursor
	// told is what the client was last sent, less the replies; sent counts the bytes of those.
	told       wire.Egress
	sent       uint64
	toldClosed wire.Closed
	// quiet is whether nothing has been written since the last tick. A keepalive follows at the next.
	quiet bool
}

func (e *egress) run(keepalive time.Duration, stop <-chan struct{}) {
	ticker := time.NewTicker(keepalive)
	defer ticker.Stop()
	for ok := true; ok; {
		select {
		case <-stop:
			return
		case a := <-e.answers:
			if a.refusal != nil {
				e.write(new(wire.Encoder).Refused(wire.Refused(*a.refusal)))
				return
			}
			ok = e.greet(*a.greeting, a.outbox)
		case <-e.wake:
		case <-ticker.C:
			ok = e.keepAlive()
		}
		if ok && e.outbox != nil {
			finishing := e.finishing.Load()
			ok = e.drain() && !finishing
		}
	}
}

func (e *egress) greet(greeting wire.Connected, box *outbox.Outbox) bool {
	e.outbox = box
	e.cursor = box.Lock().Replies.After(max(e.firstReply, 1) - 1)
	box.Unlock()
	greeting.FirstReply, greeting.Addresses = e.cursor.Number+1, e.addresses()
	e.maxMessageBytes, e.ackBytes = greeting.MaxMessageBytes, greeting.AckBytes
	return e.write(new(wire.Encoder).Connected(greeting))
}

// keepAlive is called at each tick, and writes at the second in a row that finds the connection quiet.
func (e *egress) keepAlive() bool {
	if !e.quiet {
		e.quiet = true
		return true
	}
	e.quiet = false
	encoder := wire.BorrowEncoder()
	defer encoder.Return()
	return e.write(encoder.Egress(e.told))
}

func (e *egress) write(frame []byte) bool {
	_, err := e.conn.Write(frame)
	if err != nil {
		e.torn.Store(true)
	}
	return err == nil
}

func (e *egress) drain() bool {
	encoder := wire.BorrowEncoder()
	defer encoder.Return()
	for frame := e.nextFrame(encoder); frame != nil; frame = e.nextFrame(encoder) {
		e.quiet = false
		if !e.write(frame) {
			return false
		}
	}
	return true
}

// nextFrame returns nil if the client has been told all that it may be.
func (e *egress) nextFrame(encoder *wire.Encoder) []byte {
	view := e.outbox.Lock()
	defer e.outbox.Unlock()
	next := wire.Egress{Applied: view.Applied, LastReply: view.End.Number, Credit: e.told.Credit, Seen: view.Seen}
	// A slow consumer's replies may be discarded, even after its close. It is then told to wait for none.
	closed := wire.Closed{Reason: view.Close, Applied: next.Applied, LastReply: next.LastReply}
	if view.Close.Cause == lockstep.SlowConsumer && view.Empty {
		closed.LastReply = 0
	}
	if view.Close.Cause != 0 && closed != e.toldClosed {
		e.toldClosed = closed
		return encoder.Closed(closed)
	}
	limits := e.limits.Load()
	if size, ack := int(limits.MaxMessageBytes), core.AckBytes(limits); size != e.maxMessageBytes || ack != e.ackBytes {
		e.maxMessageBytes, e.ackBytes, next.MaxMessageBytes, next.AckBytes = size, ack, size, ack
	}
	if int64(view.Replies.Size()) <= limits.OutboxSoftBytes {
		next.Credit = max(next.Credit, e.sequenced.Load()+e.window.Load())
		e.messageCredit.Store(next.Credit)
	}
	// Set before the credit is read, so that a grant either is seen here or wakes this goroutine.
	e.starved.Store(true)
	credit := max(e.replyCredit.Load(), e.sent) - e.sent
	replies := view.Read(&e.cursor, int(min(credit, wire.RunBytes)))
	e.starved.Store(e.cursor.Number < next.LastReply)
	if replies.Count == 0 && next.Applied == e.told.Applied && next.Credit == e.told.Credit && next.MaxMessageBytes == 0 {
		return nil
	}
	e.told, e.sent = next, e.sent+uint64(len(replies.Bytes))
	next.Replies = replies
	return encoder.Egress(next)
}
