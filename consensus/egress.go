package consensus

import (
	"time"

	"github.com/lockstep-rsm/lockstep/internal/closing"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// egress is a connection's writer. It copies released replies from the session's outbox to the socket. A client
// that does not read blocks this goroutine and nothing else.
type egress struct {
	*connection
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
	attached := false
	for ok := true; ok; {
		select {
		case <-stop:
			return
		case a := <-e.answers:
			if a.connected == nil {
				e.write(new(wire.Encoder).Refused(a.refused))
				return
			}
			attached, ok = true, e.attach(a.connected)
		case <-e.wake:
		case <-ticker.C:
			if e.quiet = !e.quiet; !e.quiet {
				encoder := wire.BorrowEncoder()
				ok = e.write(encoder.Egress(e.told))
				encoder.Return()
			}
		}
		if attached && ok {
			finishing := e.finishing.Load()
			ok = e.drain() && !finishing
		}
	}
}

func (e *egress) attach(connected *wire.Connected) bool {
	box := e.source.outbox
	box.Attach(e.wake)
	e.cursor = box.Lock().Replies.After(max(e.connect.FirstReply, 1) - 1)
	box.Unlock()
	connected.FirstReply = e.cursor.Number + 1
	e.maxMessageBytes, e.ackBytes = connected.MaxMessageBytes, connected.AckBytes
	return e.write(new(wire.Encoder).Connected(*connected))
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
		if e.quiet = false; !e.write(frame) {
			return false
		}
	}
	return true
}

// nextFrame returns nil if the client has been told all that it may be.
func (e *egress) nextFrame(encoder *wire.Encoder) []byte {
	box := e.source.outbox
	view := box.Lock()
	defer box.Unlock()
	next := wire.Egress{Applied: view.Applied, LastReply: view.End.Number, Credit: e.told.Credit, Seen: view.Seen}
	// A slow consumer's replies may be discarded, even after its close. It is then told to wait for none.
	closed := wire.Closed{Reason: view.Close, Applied: next.Applied, LastReply: next.LastReply}
	if view.Close.Cause == closing.SlowConsumer && view.Empty {
		closed.LastReply = 0
	}
	if view.Close.Cause != 0 && closed != e.toldClosed {
		e.toldClosed = closed
		return encoder.Closed(closed)
	}
	limits := e.leadership.limits()
	if size, ack := int(limits.MaxMessageBytes), ackBytes(limits); size != e.maxMessageBytes || ack != e.ackBytes {
		e.maxMessageBytes, e.ackBytes, next.MaxMessageBytes, next.AckBytes = size, ack, size, ack
	}
	if int64(view.Replies.Size()) <= limits.OutboxSoftBytes {
		next.Credit = max(next.Credit, e.source.sequenced.Load()+e.leadership.window.Load())
		e.granted.Store(next.Credit)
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
