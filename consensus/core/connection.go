package core

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Connection is the core's side of a client's connection to the leader. It belongs to one term, and ends with it.
// Its methods are inputs to the core that made it. Its exported fields are to be read along with a Notice.
type Connection struct {
	// Greeting lacks the members' addresses, and the number of the first reply that the outbox still has.
	Greeting *wire.Connected
	Refusal  *Refusal
	// Limits are those in force. MaxMessageBytes is the highest limit that the client may have been told of, which is
	// the one to enforce: a client cannot take back a message that its Send has accepted.
	Limits          *lockstep.Limits
	MaxMessageBytes int64
	Successor       lockstep.MemberID

	leadership *leadership
	connect    batch.Connect
	seen       wire.Seen
	// session is nil until the connect has been applied.
	session *session
	source  source
	// arrived counts the bytes that have come from the client, and judged is that count at the last look.
	arrived, judged uint64
}

// Caller is who is at the other end of a connection.
type Caller struct {
	Principal, Address string
	Admin              bool
}

// Connect queues a client's open or resume. An Accepted or a Refused follows once it has been applied.
func (c *Core) Connect(hello wire.Connect, from Caller) (*Connection, error) {
	l, err := c.node.asLeader()
	if err != nil {
		return nil, err
	}
	l.lastRequest++
	conn := &Connection{leadership: l, seen: hello.Seen, connect: batch.Connect{
		Request: l.lastRequest, Session: hello.Session, TokenHash: sha256.Sum256(hello.Token[:]),
		Connection: hello.Connection, Received: hello.Received, Incarnation: hello.Cluster.Incarnation,
		Principal: from.Principal, Admin: from.Admin, Address: from.Address, Name: hello.Name, FirstReply: hello.FirstReply, Timeouts: hello.Timeouts,
	}}
	conn.source.connection = conn
	l.connections[l.lastRequest] = conn
	l.waiting[from.Principal]++
	l.sequencer.connects = append(l.sequencer.connects, conn.connect)
	return conn, nil
}

// Connections counts those that Connect has made in this term, and that have not been dropped; and those of them
// that are a principal's, and have no session yet.
func (c *Core) Connections(principal string) (all, waiting int, _ error) {
	l, err := c.node.asLeader()
	if err != nil {
		return 0, 0, err
	}
	return len(l.connections), l.waiting[principal], nil
}

func (l *leadership) stopWaiting(c *Connection) {
	l.waiting[c.connect.Principal]--
	if l.waiting[c.connect.Principal] == 0 {
		delete(l.waiting, c.connect.Principal)
	}
}

// Ingress queues a frame's messages and its ack. It copies the messages.
func (c *Connection) Ingress(in wire.Ingress) error {
	if err := c.checkOwnsSession(); err != nil {
		return err
	}
	next := c.source.messages.Last() + 1
	if in.Messages.Count > 0 && in.Messages.First != next {
		return fmt.Errorf("%w: a run starts at message %d, where %d is next", wire.ErrMalformed, in.Messages.First, next)
	}
	c.session.heard(in.Received, c.leadership.node.Now)
	c.source.messages.ShrinkTo(4 * c.leadership.window)
	c.leadership.sequencer.offer(&c.source, in.Messages, in.Received)
	return nil
}

// End takes the client's close, or its release of the session.
func (c *Connection) End(ending schema.Ending) error {
	err := c.checkOwnsSession()
	if err == nil {
		c.leadership.endSession(c.session, ending)
	}
	return err
}

func (c *Connection) checkOwnsSession() error {
	switch {
	case c.leadership.ended || (c.session != nil && c.session.connection != c):
		return ErrConnectionEnded
	case c.session == nil:
		return fmt.Errorf("%w: a frame has come before the answer to the connect", wire.ErrMalformed)
	}
	return nil
}

// Arrived takes the count of bytes that have come so far, before each Sweep. A large frame on a slow line may take
// longer than a timeout, and is no silence.
func (c *Connection) Arrived(bytes uint64) { c.arrived = bytes }

// Drop forgets a connection that has ended. Its client sends again whatever is in no batch yet.
func (c *Connection) Drop() {
	l := c.leadership
	delete(l.connections, c.connect.Request)
	c.source.abandon()
	l.sequencer.overdraft.cancel(&c.source)
	if c.session == nil {
		l.stopWaiting(c)
		l.sequencer.connects = slices.DeleteFunc(l.sequencer.connects, func(other batch.Connect) bool { return other == c.connect })
	} else if c.session.connection == c {
		c.session.connection = nil
	}
}

// Outbox has the session's replies, once the connection is accepted.
func (c *Connection) Outbox() *outbox.Outbox { return c.source.outbox }

// SequencedBytes counts the connection's messages that have gone into batches.
func (c *Connection) SequencedBytes() uint64 { return c.source.sequenced }

func (c *Connection) notify(kind NoticeKind) { c.leadership.node.out.notify(kind, c) }

func (c *Connection) refuse(r *Refusal) {
	c.Refusal = r
	c.notify(Refused)
}

func (c *Connection) setLimits(limits *lockstep.Limits) {
	c.Limits, c.MaxMessageBytes = limits, max(c.MaxMessageBytes, limits.MaxMessageBytes)
}

// AckBytes is how much a client may receive before it owes an ack.
func AckBytes(limits *lockstep.Limits) int { return int(limits.OutboxSoftBytes / 4) }
