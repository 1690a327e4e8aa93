package consensus

import (
	"errors"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// ServeSession runs a session's connection, whose client has been authorised, and returns why it has ended. After a
// *core.NotLeader or a wire.ErrMalformed the caller may still write a last frame.
//
// It is the connection's reader. It always reads, unless it waits for a loan: a client is held back by
// credit, so that its acks get through while its messages wait.
func (m *Module) ServeSession(conn net.Conn, frames *wire.Reader, hello wire.Connect, from core.Caller) error {
	c := m.newConnection(conn, frames, hello.FirstReply)
	if err := m.connect(c, hello, from); err != nil {
		return err
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		defer c.abort()
		c.egress.run(core.Keepalive(m.config.Core.SessionTimeout), stop)
	}()
	var err error
	for err == nil {
		err = m.readWithinCredit(c)
	}
	successor := m.drop(c)
	// The writer may finish its frame, so that another can follow it.
	_ = conn.SetWriteDeadline(time.Now().Add(lastWriteTime))
	close(stop)
	<-stopped
	switch {
	case c.torn.Load():
		return net.ErrClosed
	case successor != 0 && !errors.Is(err, wire.ErrMalformed):
		return &core.NotLeader{Leader: successor}
	}
	return err
}

func (m *Module) connect(c *connection, hello wire.Connect, from core.Caller) (err error) {
	m.step(func(state *core.Core) {
		c.state, err = state.Connect(hello, from)
		if err == nil {
			m.connections[c.state] = c
		}
	})
	return err
}

// drop returns the member that the client is to be sent to, if there is one.
func (m *Module) drop(c *connection) (successor lockstep.MemberID) {
	m.step(func(*core.Core) {
		c.state.Drop()
		delete(m.connections, c.state)
		successor = c.successor
	})
	return successor
}

// readWithinCredit is readFrame, with a loan if the frame goes far past the client's credit.
func (m *Module) readWithinCredit(c *connection) error {
	// The limit may be raised during the wait for a frame, so it is looked up after that.
	if _, err := c.frames.Await(math.MaxInt, 0); err != nil {
		return err
	}
	limit := wire.FrameBytes(int(c.maxMessage.Load()))
	size, err := c.frames.Await(limit, 0)
	if err != nil {
		return err
	}
	if c.messageBytes+uint64(size) <= max(c.messageCredit.Load(), c.messageBytes)+core.FreeOverdraft {
		return m.readFrame(c)
	}
	if _, err := c.frames.Await(limit, core.FreeOverdraft); err != nil {
		return err
	}
	m.step(func(*core.Core) {
		c.state.Arrived(c.frames.Arrived())
		err = c.state.Borrow(size)
	})
	if err != nil {
		return err
	}
	if !c.ended.Load() {
		<-c.loans
	}
	if c.ended.Load() {
		return core.ErrConnectionEnded
	}
	err = m.readFrame(c)
	m.step(func(*core.Core) { c.state.Settle() })
	return err
}

// readFrame verifies a frame outside the lock, and gives it to the core.
func (m *Module) readFrame(c *connection) error {
	maxMessage := int(c.maxMessage.Load())
	frame, err := c.frames.Next(wire.FrameBytes(maxMessage))
	if err != nil {
		return err
	}
	switch frame.Kind {
	case schema.BodyIngress:
		in, err := frame.Ingress(maxMessage)
		if err != nil {
			return err
		}
		return m.ingress(c, in)
	case schema.BodyClose:
		m.step(func(*core.Core) { err = c.state.End(schema.EndingClient) })
	case schema.BodyRelease:
		m.step(func(*core.Core) { err = c.state.End(schema.EndingReleased) })
	default:
		err = frame.Unexpected()
	}
	return err
}

func (m *Module) ingress(c *connection, in wire.Ingress) (err error) {
	if in.Messages.Count > 0 && c.messageBytes >= c.messageCredit.Load() {
		return fmt.Errorf("%w: a run was sent without credit", wire.ErrMalformed)
	}
	c.messageBytes += uint64(len(in.Messages.Bytes))
	m.step(func(*core.Core) { err = c.state.Ingress(in) })
	if err == nil {
		c.grantReplies(in.Credit)
	}
	return err
}
