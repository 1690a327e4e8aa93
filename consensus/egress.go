package consensus

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/outbox"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/socket"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// pushBytes is the most that Push writes. More is worth another core.
const pushBytes = 16 << 10

// egress writes a connection's frames: above all, the released replies in the session's outbox. It has a goroutine, which
// is all that a client blocks if it does not read.
type egress struct {
	*connection
	// firstReply is the one that the client has asked to start from.
	firstReply uint64
	window     *atomic.Uint64
	addresses  func() []string

	// mu is held by whoever writes. The goroutine holds it while it waits for the socket, so Push never waits for it.
	mu     sync.Mutex
	writer *socket.Writer
	// full is set while the writer has to be flushed.
	full bool
	// outbox is set from the greeting until the goroutine ends.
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

// Wake implements outbox.Egress.
func (e *egress) Wake() { signal(e.wake) }

// Push implements outbox.Egress.
func (e *egress) Push() {
	if !e.mu.TryLock() {
		e.Wake()
		return
	}
	defer e.mu.Unlock()
	if e.outbox == nil || e.full || e.writeNext(pushBytes) || e.full {
		e.Wake()
	}
}

func (e *egress) run(keepalive time.Duration, stop <-chan struct{}) {
	ticker := time.NewTicker(keepalive)
	defer ticker.Stop()
	e.writer = socket.NewWriter(e.conn)
	defer e.end()
	for ok := true; ok; {
		select {
		case <-stop:
			return
		case a := <-e.answers:
			ok = e.drainAfter(func() { e.answer(a) }) && a.refusal == nil
		case <-e.wake:
			ok = e.drainAfter(func() {})
		case <-ticker.C:
			ok = e.drainAfter(e.keepAlive)
		}
	}
}

// end finishes a frame that Push may have begun, and gives the connection back.
func (e *egress) end() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flush()
	e.outbox = nil
	e.writer.Release()
}

// drainAfter tells the client all that it may be told, and reports whether the connection goes on.
func (e *egress) drainAfter(first func()) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.flush() {
		return false
	}
	first()
	finishing := e.outbox != nil && e.finishing.Load()
	for more := e.outbox != nil; e.flush(); more = e.writeNext(math.MaxInt) {
		if !more {
			return !finishing
		}
	}
	return false
}

func (e *egress) answer(a answer) {
	if a.refusal != nil {
		e.write(new(wire.Encoder).Refused(wire.Refused(*a.refusal)))
		return
	}
	greeting, view := *a.greeting, a.outbox.Lock()
	e.outbox, e.cursor = a.outbox, view.Replies.After(max(e.firstReply, 1)-1)
	a.outbox.Unlock()
	greeting.FirstReply, greeting.Addresses = e.cursor.Number+1, e.addresses()
	e.maxMessageBytes, e.ackBytes = greeting.MaxMessageBytes, greeting.AckBytes
	e.write(new(wire.Encoder).Connected(greeting))
}

// keepAlive is called at each tick, and writes at the second in a row that finds the connection quiet.
func (e *egress) keepAlive() {
	if !e.quiet {
		e.quiet = true
		return
	}
	encoder := wire.BorrowEncoder()
	defer encoder.Return()
	e.write(encoder.EgressParts(e.told)...)
}

func (e *egress) write(frame ...[]byte) { e.full, e.quiet = !e.writer.Write(frame), false }

// flush reports whether the connection is still sound.
func (e *egress) flush() bool {
	if e.full && e.writer.Flush() != nil {
		e.torn.Store(true)
		return false
	}
	e.full = false
	return true
}

// writeNext writes a frame if there is anything to tell, unless more than maxBytes of replies wait. It reports whether
// there may be more.
func (e *egress) writeNext(maxBytes int) (more bool) {
	encoder := wire.BorrowEncoder()
	defer encoder.Return()
	view := e.outbox.Lock()
	defer e.outbox.Unlock()
	if run.Between(e.cursor, view.End) > maxBytes {
		return true
	}
	next := wire.Egress{Applied: view.Applied, LastReply: view.End.Number, Credit: e.told.Credit, Seen: view.Seen}
	// A slow consumer's replies may be discarded, even after its close. It is then told to wait for none.
	closed := wire.Closed{Reason: view.Close, Applied: next.Applied, LastReply: next.LastReply}
	if view.Close.Cause == lockstep.SlowConsumer && view.Empty {
		closed.LastReply = 0
	}
	if view.Close.Cause != 0 && closed != e.toldClosed {
		e.toldClosed = closed
		e.write(encoder.Closed(closed))
		return true
	}
	limits := e.limits.Load()
	if size, ack := int(limits.MaxMessageBytes), core.AckBytes(limits); size != e.maxMessageBytes || ack != e.ackBytes {
		e.maxMessageBytes, e.ackBytes, next.MaxMessageBytes, next.AckBytes = size, ack, size, ack
	}
	if int64(view.Replies.Size()) <= limits.OutboxSoftBytes {
		next.Credit = max(next.Credit, e.sequenced.Load()+e.window.Load())
		e.messageCredit.Store(next.Credit)
	}
	// Set before the credit is read, so that a grant either is seen here or wakes the goroutine.
	e.starved.Store(true)
	credit := max(e.replyCredit.Load(), e.sent) - e.sent
	replies := wire.NextRun(view.Read, &e.cursor, credit, wire.MaxMessageBytes)
	e.starved.Store(e.cursor.Number < next.LastReply)
	if replies.Count == 0 && next.Applied == e.told.Applied && next.Credit == e.told.Credit && next.MaxMessageBytes == 0 {
		return false
	}
	e.told, e.sent = next, e.sent+uint64(len(replies.Bytes))
	next.Replies = replies
	e.write(encoder.EgressParts(next)...)
	return e.cursor.Number < next.LastReply
}
