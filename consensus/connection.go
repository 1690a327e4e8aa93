package consensus

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// lastWriteTime is how long a client has to take what is left, once its connection is to end.
const lastWriteTime = time.Second

// connection is a client's socket to the leader, and what its reader, its writer and the core tell each other.
type connection struct {
	conn   net.Conn
	frames *wire.Reader
	egress *egress
	// state and successor are under Module.mu.
	state     *core.Connection
	successor lockstep.MemberID
	// messageBytes counts those that the reader has read.
	messageBytes uint64

	// The core tells the writer these.
	answers   chan answer
	wake      chan struct{}
	limits    atomic.Pointer[lockstep.Limits]
	sequenced atomic.Uint64
	finishing atomic.Bool

	// The core tells the reader these. loans gets a signal when a loan is granted, and when the connection is ended.
	maxMessage atomic.Int64
	loans      chan struct{}
	ended      atomic.Bool

	// replyCredit is what the client has granted, and messageCredit what the writer has, which the reader enforces.
	replyCredit, messageCredit atomic.Uint64
	// starved is set by the writer while it may have replies and no credit.
	starved atomic.Bool
	// torn is set by the writer if it may have left a frame unfinished.
	torn atomic.Bool
}

// answer is to a client's connect: a refusal, or else a greeting and the session's outbox.
type answer struct {
	refusal  *core.Refusal
	greeting *wire.Connected
	outbox   *outbox.Outbox
}

func (m *Module) newConnection(conn net.Conn, frames *wire.Reader, firstReply uint64) *connection {
	c := &connection{conn: conn, frames: frames, answers: make(chan answer, 1), wake: make(chan struct{}, 1), loans: make(chan struct{}, 1)}
	c.egress = &egress{connection: c, firstReply: firstReply, window: &m.window, addresses: m.config.ClientAddresses}
	return c
}

// notify is called under Module.mu, in the order of the core's notices.
func (c *connection) notify(kind core.NoticeKind) {
	switch kind {
	case core.Sequenced:
		c.sequenced.Store(c.state.SequencedBytes())
	case core.Accepted:
		c.takeLimits()
		// Here and not in the writer, or the writer of a connection that this one has replaced could attach last.
		c.state.Outbox().Attach(c.egress)
		c.answers <- answer{greeting: c.state.Greeting, outbox: c.state.Outbox()}
	case core.Refused:
		c.answers <- answer{refusal: c.state.Refusal}
	case core.LimitsChanged:
		c.takeLimits()
		signal(c.wake)
	case core.LoanGranted:
		signal(c.loans)
	case core.Finished:
		_ = c.conn.SetDeadline(time.Now().Add(lastWriteTime))
		c.finishing.Store(true)
		signal(c.wake)
	case core.Redirected:
		// The writer may finish its frame, so that the redirect can follow it.
		c.successor = c.state.Successor
		c.stopReader()
	case core.Aborted:
		c.abort()
	}
}

// takeLimits raises the reader's limit before the writer can tell the client of it.
func (c *connection) takeLimits() {
	c.maxMessage.Store(c.state.MaxMessageBytes)
	c.limits.Store(c.state.Limits)
}

// longAgo is a deadline that ends a read or a write at once. Unlike Close, setting it never waits for them.
var longAgo = time.Unix(1, 0)

func (c *connection) stopReader() {
	_ = c.conn.SetReadDeadline(longAgo)
	c.ended.Store(true)
	signal(c.loans)
}

// abort makes the reader and the writer return.
func (c *connection) abort() {
	_ = c.conn.SetWriteDeadline(longAgo)
	c.stopReader()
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
