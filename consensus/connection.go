package consensus

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// connection is a client's connection to the leader. It belongs to one term, and closes with it.
type connection struct {
	conn       net.Conn
	leadership *leadership
	connect    batch.Connect
	seen       wire.Seen
	// heard reports whether any bytes have come since it was last called.
	heard func() bool

	// Under Module.mu. The session is nil until the connect has been applied.
	session *session
	source  source
	// arrived counts the bytes of messages read.
	arrived uint64

	// These pass from the module and the reader to the writer.
	answers     chan answer
	wake        chan struct{}
	replyCredit atomic.Uint64
	finishing   atomic.Bool
	// starved is set by the writer while it may have replies and no credit.
	starved atomic.Bool
	// granted is the credit that the writer has given, which the reader enforces.
	granted atomic.Uint64
	// torn is set by the writer if it may have left a frame unfinished.
	torn atomic.Bool
	// maxMessage is the highest limit that the client may have been told of, which the reader enforces.
	maxMessage atomic.Int64
}

// answer is one or the other.
type answer struct {
	connected *wire.Connected
	refused   wire.Refused
}

// answer is called once at most.
func (c *connection) answer(a answer) { c.answers <- a }

func (c *connection) refuse(r wire.Refused) { c.answer(answer{refused: r}) }

// abort makes the reader and the writer return. Unlike Close, a deadline never waits for them.
func (c *connection) abort() { _ = c.conn.SetDeadline(time.Unix(1, 0)) }

// stopReading is abort, except that the writer may finish its frame, so that another can follow.
func (c *connection) stopReading() { _ = c.conn.SetReadDeadline(time.Unix(1, 0)) }

// finish has the writer send what it can, and then end the connection.
func (c *connection) finish() {
	_ = c.conn.SetDeadline(time.Now().Add(sayTimeout))
	c.finishing.Store(true)
	signal(c.wake)
}

// grantReplies wakes the writer only if it waits for credit, since nearly every frame brings some.
func (c *connection) grantReplies(credit uint64) {
	if credit > c.replyCredit.Load() {
		c.replyCredit.Store(credit)
		if c.starved.Load() {
			signal(c.wake)
		}
	}
}
