// Package outbox holds a session's replies from the hook that offers them until the client's ack has
// come through the log. The agent writes; on the leader, egress reads.
package outbox

import (
	"encoding/binary"
	"math"
	"sync"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Outbox is one session's unacked replies. The agent appends to its own queue without a lock, beyond
// the end of what it last published; it takes the lock to publish, to trim and to move bytes. Egress sends
// only as much of what is published as has been released.
type Outbox struct {
	Session lockstep.SessionID

	replies run.Queue // the agent's
	size    atomic.Int64
	closed  atomic.Bool

	// reading is held while egress uses bytes of the queue, and by the agent while it moves or reuses them. It comes before mu.
	reading sync.Mutex

	mu        sync.Mutex
	published View
	egress    Egress
}

// Egress sends an outbox's replies. Neither method waits for the client.
type Egress interface {
	// Wake has it send what has been released, on a goroutine of its own.
	Wake()
	// Push lets it do so on the caller's.
	Push()
}

// View is an outbox as it stood between two hooks.
type View struct {
	// Replies may go on beyond the Mark, which is the latest to be released.
	Replies run.Queue
	Mark
}

// Mark is what a client may be told once an entry is released.
type Mark struct {
	// Seen names that entry.
	wire.Seen
	// End is after the last reply.
	End run.Cursor
	// Applied is the session's last message applied.
	Applied uint64
	// Close follows the last reply. Its Cause is 0 while the session is open.
	Close lockstep.CloseReason
	// Empty says that no reply is held.
	Empty bool
}

// Read returns the released replies after a cursor, and moves it past them.
func (v *View) Read(c *run.Cursor, maxBytes int) run.Run {
	return v.Replies.ReadUntil(c, v.End, maxBytes)
}

// New returns an outbox that holds the given replies.
func New(session lockstep.SessionID, held run.Run) *Outbox {
	o := &Outbox{Session: session, replies: run.NewQueue(held.First - 1)}
	o.replies.AppendRun(held)
	o.published.Replies = o.replies
	return o
}

// Cost is what a reply adds to an outbox's size.
func Cost(reply []byte) int { return run.Overhead + wire.CauseBytes + len(reply) }

// Append adds a reply, which egress sees once the next Publish is released. For the agent only.
func (o *Outbox) Append(cause uint64, reply []byte) {
	size := wire.CauseBytes + len(reply)
	if !o.replies.Ready(size) {
		o.prepare(size)
	}
	item := o.replies.AppendReady(size)
	binary.LittleEndian.PutUint64(item, cause)
	copy(item[wire.CauseBytes:], reply)
}

func (o *Outbox) prepare(size int) {
	if o.replies.Fits(run.Overhead + size) {
		o.replies.Prepare(size)
		return
	}
	o.reading.Lock()
	defer o.reading.Unlock()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.replies.Prepare(size)
	o.replies.Follow(&o.published.Replies)
}

// Held is the size of the unacked replies, the same on every replica. For the agent only.
func (o *Outbox) Held() int { return o.replies.Size() }

// Unacked returns the replies held, valid until the next Append. For the agent only.
func (o *Outbox) Unacked() run.Run {
	var from run.Cursor
	return o.replies.Read(&from, math.MaxInt)
}

// Ack drops the replies up to a number, of those that are published. For the agent only.
func (o *Outbox) Ack(received uint64) {
	if received >= o.published.Replies.Last() {
		// An empty queue starts again at the front of its buffer, from which a replaced connection may still be sending.
		o.reading.Lock()
		defer o.reading.Unlock()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.published.Replies.Trim(received)
	o.replies.TrimTo(o.published.Replies.Head())
}

// Discard drops every reply, and their memory. For the agent only, which must append no more.
func (o *Outbox) Discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.replies = run.NewQueue(o.replies.Last())
	o.published.Replies = o.replies
}

// Newest returns the last bytes appended, of those that are not yet published. For the agent only.
func (o *Outbox) Newest(size int) []byte {
	held := o.Unacked().Bytes
	return held[len(held)-size:]
}

// Span returns the numbers of the last reply dropped and of the last appended. For the agent only.
func (o *Outbox) Span() (dropped, last uint64) { return o.replies.Head().Number, o.replies.Last() }

// Update is what the agent publishes along with the replies that it has appended.
type Update struct {
	Seen    wire.Seen
	Applied uint64
	Close   lockstep.CloseReason
	// Idle lets an empty outbox give up its memory.
	Idle bool
	// Keep is the memory that a busy outbox may keep beyond four times what it holds.
	Keep int
}

// Publish returns the mark that covers all that was appended. For the agent only, between hooks.
func (o *Outbox) Publish(u Update) Mark {
	o.mu.Lock()
	defer o.mu.Unlock()
	if u.Idle {
		o.replies.Shrink()
	}
	o.replies.ShrinkTo(u.Keep)
	o.published.Replies = o.replies
	o.size.Store(int64(o.replies.Size()))
	return Mark{
		Seen: u.Seen, End: o.replies.After(o.replies.Last()), Applied: u.Applied, Close: u.Close, Empty: o.replies.Size() == 0,
	}
}

// Release shows a mark to the outbox's egress, which it returns for the caller to wake. That is nil on a follower. Marks
// must come in the order in which they were published.
func (o *Outbox) Release(mark Mark) Egress {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.published.Mark = mark
	o.closed.Store(mark.Close.Cause != 0)
	return o.egress
}

// Released is the latest mark that egress may act on.
func (o *Outbox) Released() Mark {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.published.Mark
}

// Size is the size of the replies last published.
func (o *Outbox) Size() int64 { return o.size.Load() }

// Closed reports whether the session's close has been released.
func (o *Outbox) Closed() bool { return o.closed.Load() }

// Attach sets the egress, in place of any that was attached before.
func (o *Outbox) Attach(egress Egress) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.egress = egress
}

// Lock returns the published view, to be read, not changed. Its bytes stay in place until Unlock. The agent may be waiting,
// so write them only to a socket that does not block.
func (o *Outbox) Lock() View {
	o.reading.Lock()
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.published
}

// Unlock ends the use of the view.
func (o *Outbox) Unlock() { o.reading.Unlock() }
