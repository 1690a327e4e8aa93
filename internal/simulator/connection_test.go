package simulator

import (
	"errors"
	"math"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// connection joins a client to a node. Each direction keeps its order. The methods here are the node's reader and writer.
type connection struct {
	client   *client
	node     *node
	up, down pipe

	state *core.Connection
	// firstReply is the one that the client has asked to start from, and cursor is after the last that it was sent.
	firstReply uint64
	cursor     run.Cursor
	wake       chan struct{}

	writeDue, accepted, ended bool
}

// toClient has a function run at the client, unless that has given the connection up by then.
func (c *connection) toClient(receive func()) {
	w := c.client.world
	w.after(c.down.delay(w, w.latency()), func() {
		if c.client.connection == c {
			c.client.heardAt = w.now
			receive()
		}
	})
}

// toNode has the node read a frame, unless it has ended the connection by then.
func (c *connection) toNode(read func() error) {
	w := c.client.world
	c.node.after(c.up.delay(w, w.latency()), func() {
		if c.ended {
			return
		}
		var err error
		c.node.step(func() { err = read() })
		if redirect, ok := errors.AsType[*core.NotLeader](err); ok {
			c.end(redirect.Leader)
		} else if errors.Is(err, core.ErrConnectionEnded) {
			c.end(0)
		} else if err != nil {
			w.fail(checkRuns, "member %d refuses a frame of client %d: %v", c.node.id, c.client.id, err)
		}
	})
}

func (c *connection) connect(hello wire.Connect) (err error) {
	if c.state, err = c.node.core.Connect(hello, core.Caller{Address: "simulated"}); err != nil {
		return err
	}
	c.firstReply, c.wake = hello.FirstReply, make(chan struct{}, 1)
	c.node.connections = append(c.node.connections, c)
	return nil
}

// end sends the client to another member, or with 0 to any. As in a node, the core hears of it a little later.
func (c *connection) end(next lockstep.MemberID) {
	n := c.node
	if c.ended {
		return
	}
	c.ended = true
	c.toClient(func() { c.client.redial(next) })
	if c.state != nil {
		n.after(n.world.jitter(), func() {
			n.step(c.state.Drop)
			n.connections = slices.DeleteFunc(n.connections, func(other *connection) bool { return other == c })
		})
	}
}

func (c *connection) notify(kind core.NoticeKind) {
	if c.ended {
		return
	}
	switch kind {
	case core.Accepted:
		c.greet()
	case core.Refused:
		refusal := *c.state.Refusal
		c.toClient(func() { c.client.onRefused(refusal) })
		c.end(0)
	case core.Finished:
		c.write()
		c.end(0)
	case core.Redirected:
		c.end(c.state.Successor)
	case core.Aborted:
		c.end(0)
	}
}

func (c *connection) greet() {
	box, greeting := c.state.Outbox(), *c.state.Greeting
	box.Attach(waker(c.wake))
	view := box.Lock()
	c.accepted, c.cursor = true, view.Replies.After(max(c.firstReply, 1)-1)
	box.Unlock()
	c.toClient(func() { c.client.onConnected(greeting) })
	c.keepAlive()
}

func (c *connection) keepAlive() {
	if !c.ended {
		c.write()
		c.node.after(core.Keepalive(sessionTimeout), c.keepAlive)
	}
}

// write sends all that is released.
func (c *connection) write() {
	if c.ended || !c.accepted {
		return
	}
	box := c.state.Outbox()
	view := box.Lock()
	defer box.Unlock()
	mark, replies := view.Mark, view.Read(&c.cursor, math.MaxInt)
	replies.Bytes = slices.Clone(replies.Bytes)
	c.toClient(func() { c.client.onEgress(mark, replies) })
}

// waker is an outbox.Egress that leaves every write to the connection's turn.
type waker chan struct{}

func (w waker) Push() { w.Wake() }

func (w waker) Wake() {
	select {
	case w <- struct{}{}:
	default:
	}
}
