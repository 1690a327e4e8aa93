package simulator

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// silenceLimit is how long a client waits for a word from a node.
	silenceLimit = 700 * ms
	// maxUnapplied is how many messages a client has on their way.
	maxUnapplied = 12
)

// told is all that a client has heard of one session.
type told struct {
	client  int
	session lockstep.SessionID
	applied uint64
	replies []string
	// seen has the entries behind that output.
	seen []wire.Seen
	// closed has no Cause while the session is open.
	closed lockstep.CloseReason
	// forgotten is set if the cluster has said that it has no such session.
	forgotten bool
}

// client has one session after another. It reaches every member, whatever partitions there are between those.
type client struct {
	world *world
	id    int
	// pause is the longest between two of its turns.
	pause time.Duration

	told      *told
	hello     wire.Connect
	unapplied run.Queue
	// closing is set once it wants to end the session.
	closing bool

	// connection is nil between two, and cursor is after the last message sent on it.
	connection *connection
	connected  bool
	cursor     run.Cursor
	heardAt    time.Duration
	// awayUntil keeps it silent.
	awayUntil time.Duration

	// lastMessage, unless it is 0, is one that was first sent after the faults. The client is served once that is applied.
	lastMessage  uint64
	served, done bool
}

func startClient(w *world, id int) *client {
	c := &client{world: w, id: id, pause: pick(w, []time.Duration{20 * ms, 150 * ms, 150 * ms, 150 * ms})}
	c.openSession()
	c.act()
	return c
}

func (c *client) openSession() {
	w := c.world
	c.told, c.hello, c.unapplied, c.closing, c.lastMessage = &told{client: c.id}, wire.Connect{}, run.Queue{}, false, 0
	w.history.told = append(w.history.told, c.told)
	binary.LittleEndian.PutUint64(c.hello.Token[:], w.random.Uint64())
	c.redial(0)
}

func (c *client) endSession() {
	c.hangUp()
	c.done = c.served
	if !c.done {
		c.openSession()
	}
}

// hangUp lets the node read what has been sent before it sees the end.
func (c *client) hangUp() {
	if c.connection != nil {
		c.connection.toNode(func() error { return core.ErrConnectionEnded })
	}
	c.connection, c.connected = nil, false
}

// redial connects to a member at once, or with 0 to any after a pause.
func (c *client) redial(to lockstep.MemberID) {
	w := c.world
	c.hangUp()
	delay := w.latency()
	if to == 0 {
		to, delay = pick(w, w.members).id, w.between(5*ms, 80*ms)
	}
	w.after(max(delay, c.awayUntil-w.now), func() { c.dial(w.member(to)) })
}

func (c *client) dial(m *member) {
	if m.node == nil {
		c.redial(0)
		return
	}
	c.hello.Connection++
	if c.hello.Session != 0 {
		c.hello.Received, c.hello.FirstReply = c.received(), c.received()+1
	}
	conn, hello := &connection{client: c, node: m.node}, c.hello
	c.connection, c.heardAt = conn, c.world.now
	conn.toNode(func() error { return conn.connect(hello) })
}

func (c *client) received() uint64 { return uint64(len(c.told.replies)) }

// act is the application, and the client's keepalive.
func (c *client) act() {
	w := c.world
	if c.done {
		return
	}
	w.after(w.between(0, c.pause), c.act)
	switch {
	case c.connection != nil && w.now-c.heardAt > silenceLimit:
		c.redial(0)
	case c.connected:
		c.closing = c.closing || c.served || w.chance(0.01)
		for range w.random.IntN(4) {
			c.queueMessage()
		}
		c.flush()
	}
}

func (c *client) queueMessage() {
	w, number := c.world, c.unapplied.Last()+1
	if c.closing || c.lastMessage != 0 || number-c.told.applied > maxUnapplied {
		return
	}
	if w.faults.healed {
		c.lastMessage = number
	}
	copy(c.unapplied.Append(messageBytes), randomMessage(w, number).encode())
}

// flush sends the messages that this connection has not had, and an ack.
func (c *client) flush() {
	conn := c.connection
	in := wire.Ingress{Messages: c.unapplied.Read(&c.cursor, math.MaxInt), Received: c.received()}
	in.Messages.Bytes = append([]byte(nil), in.Messages.Bytes...)
	conn.toNode(func() error { return conn.state.Ingress(in) })
	if c.closing && c.unapplied.Size() == 0 {
		conn.toNode(func() error { return conn.state.End(schema.EndingClient) })
	}
}

func (c *client) onConnected(greeting wire.Connected) {
	w := c.world
	w.logf("client %d has session %d on member %d, with message %d applied", c.id, greeting.Session, c.connection.node.id, greeting.Applied)
	if c.hello.Session != 0 {
		w.occurred[sessionResumed]++
		if greeting.Session != c.hello.Session {
			w.fail(checkTold, "client %d resumes session %d, and is given session %d", c.id, c.hello.Session, greeting.Session)
		}
	}
	c.hello.Cluster, c.hello.Session, c.told.session = greeting.Cluster, greeting.Session, greeting.Session
	c.onApplied(greeting.Applied)
	c.connected, c.cursor = true, c.unapplied.Head()
	c.flush()
}

func (c *client) onRefused(refusal core.Refusal) {
	c.world.logf("client %d is refused: %s", c.id, refusal.Text)
	if refusal.Code != schema.RefusalUnknownSession {
		c.world.fail(checkTold, "client %d is refused: %s", c.id, refusal.Text)
	}
	c.world.occurred[sessionForgotten]++
	c.told.forgotten = true
	c.endSession()
}

func (c *client) onApplied(applied uint64) {
	if applied < c.told.applied || applied > c.unapplied.Last() {
		c.world.fail(checkTold, "client %d hears that message %d is the last applied; it has sent %d, and had heard of %d",
			c.id, applied, c.unapplied.Last(), c.told.applied)
		return
	}
	c.told.applied = applied
	c.unapplied.Trim(applied)
	c.served = c.served || (c.lastMessage != 0 && applied >= c.lastMessage)
}

func (c *client) onEgress(mark outbox.Mark, replies run.Run) {
	w, conn := c.world, c.connection
	if replies.Count > 0 {
		w.logf("client %d gets %d replies from number %d, as of entry %d", c.id, replies.Count, replies.First, mark.Position)
		if replies.First != c.received()+1 {
			w.fail(checkReplies, "client %d gets reply %d after reply %d", c.id, replies.First, c.received())
		}
	}
	for replies.Count > 0 {
		c.told.replies = append(c.told.replies, string(replies.Next()))
	}
	c.onApplied(mark.Applied)
	if mark.Term != 0 && mark.Seen != c.hello.Seen {
		c.hello.Seen, c.told.seen = mark.Seen, append(c.told.seen, mark.Seen)
	}
	if mark.Close.Cause != 0 {
		c.told.closed = mark.Close
		conn.toNode(func() error { return conn.state.End(schema.EndingReleased) })
		c.endSession()
	}
}
