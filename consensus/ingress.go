package consensus

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// serveSession is a connection's reader. It always reads, unless it waits for an overdraft: a client is
// held back by credit, so that its acks get through while its messages wait.
func (m *Module) serveSession(conn net.Conn, frames *wire.Reader, first wire.Frame, who auth.Principal) error {
	hello, err := first.Connect()
	if err != nil {
		return err
	}
	if err := m.checkCluster(ids.Cluster{Name: hello.Cluster.Name}); err != nil {
		return err
	}
	m.awaitSuccession(m.ctx)
	if hello.Session == 0 {
		if err := m.checkRoom(conn); err != nil {
			return err
		}
	}
	c := &connection{conn: conn, heard: frames.Heard, answers: make(chan answer, 1), wake: make(chan struct{}, 1)}
	if err := m.asLeader(func(l *leadership) { l.admit(c, hello, who) }); err != nil {
		return err
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		defer c.abort()
		(&egress{connection: c}).run(m.keepalive(), stop)
	}()
	for err == nil {
		err = m.readWithinPool(c, frames, stopped)
	}
	m.mu.Lock()
	c.leadership.drop(c)
	successor := c.leadership.successor
	m.mu.Unlock()
	// The writer may finish its frame, so that a refusal can follow it.
	_ = conn.SetWriteDeadline(time.Now().Add(sayTimeout))
	close(stop)
	<-stopped
	switch {
	case c.torn.Load():
		return net.ErrClosed
	case successor != 0 && !errors.Is(err, wire.ErrMalformed):
		return &redirection{address: m.roster.Address(successor).Client}
	}
	return err
}

func (l *leadership) admit(c *connection, hello wire.Connect, who auth.Principal) {
	l.lastRequest++
	c.leadership, c.seen = l, hello.Seen
	c.connect = batch.Connect{
		Request: l.lastRequest, Session: hello.Session, TokenHash: sha256.Sum256(hello.Token[:]),
		Connection: hello.Connection, Received: hello.Received, Incarnation: hello.Cluster.Incarnation,
		Principal: who.Name, Admin: who.Admin, Name: hello.Name, FirstReply: hello.FirstReply, Timeouts: hello.Timeouts,
	}
	l.connections[l.lastRequest] = c
	l.sequencer.connects = append(l.sequencer.connects, c.connect)
}

func (l *leadership) drop(c *connection) {
	delete(l.connections, c.connect.Request)
	c.source.abandon()
	l.sequencer.overdraft.cancel(&c.source)
	if c.session == nil {
		l.sequencer.connects = slices.DeleteFunc(l.sequencer.connects, func(other batch.Connect) bool { return other == c.connect })
	} else if c.session.connection == c {
		c.session.connection = nil
	}
}

func (m *Module) readFrame(c *connection, frames *wire.Reader) error {
	maxMessage := int(c.maxMessage.Load())
	frame, err := frames.Next(wire.FrameBytes(maxMessage))
	if err != nil {
		return err
	}
	var in wire.Ingress
	if frame.Kind == schema.BodyIngress {
		if in, err = frame.Ingress(maxMessage); err != nil {
			return err
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	l := c.leadership
	switch {
	case l != m.leadership || (c.session != nil && c.session.connection != c):
		return net.ErrClosed
	case c.session == nil:
		err = frame.Unexpected()
	case frame.Kind == schema.BodyIngress:
		err = c.onIngress(in)
	case frame.Kind == schema.BodyClose:
		l.end(c.session, schema.EndingClient)
	case frame.Kind == schema.BodyRelease:
		l.end(c.session, schema.EndingReleased)
	default:
		err = frame.Unexpected()
	}
	m.propose(l)
	return err
}

func (c *connection) onIngress(in wire.Ingress) error {
	if in.Messages.Count > 0 {
		if next := c.source.messages.Last() + 1; in.Messages.First != next {
			return fmt.Errorf("%w: a run starts at message %d, where %d is next", wire.ErrMalformed, in.Messages.First, next)
		}
		if c.arrived >= c.granted.Load() {
			return fmt.Errorf("%w: a run was sent without credit", wire.ErrMalformed)
		}
		c.arrived += uint64(len(in.Messages.Bytes))
	}
	c.session.heard(in.Received)
	c.source.messages.ShrinkTo(4 * int(c.leadership.window.Load()))
	c.leadership.sequencer.offer(&c.source, in.Messages, in.Received)
	c.grantReplies(in.Credit)
	return nil
}
