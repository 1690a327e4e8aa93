package testkit

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// bufferBytes is how much one direction of a connection holds before its writer has to wait.
const bufferBytes = 1 << 20

// conn is one end of a connection in memory. It fails with the errors of a TCP socket. The network's lock guards it.
type conn struct {
	host    *Host
	peer    *conn
	address net.Addr
	// link is the one on which this end's bytes travel.
	link    Link
	dialled bool
	sender

	// inbox is what the peer has written and this end has not read, in the order of its due times. buffered counts that,
	// and what the peer has yet to send.
	inbox    []packet
	buffered int
	// lastDue is when the last thing that the peer has sent arrives. Once ended is set, that is the end of the stream.
	lastDue time.Time
	ended   bool
	// err is set when this end is closed or reset.
	err error

	// writing keeps the bytes of two writes apart.
	writing                     bool
	readDeadline, writeDeadline time.Time
	readers, writers            waiters
}

type packet struct {
	data []byte
	due  time.Time
}

// connect is for a caller that holds the lock.
func (n *Network) connect(from, to *Host, address net.Addr) (near, far *conn) {
	n.dials++
	link := Link{From: from.member, To: to.member}
	near = &conn{host: from, link: link, dialled: true, address: net.TCPAddrFromAddrPort(loopback(firstDiallingPort + n.dials%10000))}
	far = &conn{host: to, link: link.back(), address: address, peer: near}
	near.peer = far
	n.conns[near], n.conns[far] = struct{}{}, struct{}{}
	return near, far
}

// isHeld reports whether anything keeps the peer's bytes from this end.
func (c *conn) isHeld() bool {
	return c.host.isFrozen() || c.peer.host.isFrozen() || c.host.network.rulesFor(c.peer.link).Hold
}

func (c *conn) Read(p []byte) (int, error) {
	mu := &c.host.network.mu
	mu.Lock()
	defer mu.Unlock()
	for {
		now, until := time.Now(), c.readDeadline
		switch {
		case c.err != nil:
			return 0, socketError("read", c.peer.address, c.err)
		case !until.IsZero() && !now.Before(until):
			return 0, socketError("read", c.peer.address, os.ErrDeadlineExceeded)
		case len(p) == 0:
			return 0, nil
		case c.isHeld():
		case len(c.inbox) > 0 && !c.inbox[0].due.After(now):
			return c.take(p, now), nil
		case len(c.inbox) > 0:
			until = earlier(until, c.inbox[0].due)
		case c.ended && !c.lastDue.After(now):
			return 0, io.EOF
		case c.ended:
			until = earlier(until, c.lastDue)
		}
		c.readers.wait(mu, until)
	}
}

// take moves what has arrived into p.
func (c *conn) take(p []byte, now time.Time) (n int) {
	for n < len(p) && len(c.inbox) > 0 && !c.inbox[0].due.After(now) {
		first := &c.inbox[0]
		copied := copy(p[n:], first.data)
		n += copied
		first.data = first.data[copied:]
		if len(first.data) == 0 {
			first.data = nil
			c.inbox = c.inbox[1:]
		}
	}
	c.buffered -= n
	c.peer.writers.wake()
	return n
}

func (c *conn) Write(p []byte) (written int, err error) {
	mu := &c.host.network.mu
	mu.Lock()
	defer mu.Unlock()
	for hasTurn := false; ; {
		now, until := time.Now(), c.writeDeadline
		// A writer learns that its peer has gone only when the news has travelled.
		peerHasGone := c.peer.err != nil && c.ended && !c.isHeld()
		switch {
		case c.err != nil:
			err = c.err
		case !until.IsZero() && !now.Before(until):
			err = os.ErrDeadlineExceeded
		case c.finished:
			err = syscall.EPIPE
		case peerHasGone && !c.lastDue.After(now):
			err = syscall.ECONNRESET
		case hasTurn || !c.writing:
			hasTurn, c.writing = true, true
			written += c.put(p[written:], now)
		}
		if err != nil || (hasTurn && written == len(p)) {
			if hasTurn {
				c.writing = false
				c.writers.wake()
			}
			if err != nil {
				err = socketError("write", c.peer.address, err)
			}
			return written, err
		}
		if peerHasGone {
			until = earlier(until, c.lastDue)
		}
		c.writers.wait(mu, until)
	}
}

// put sends as much as the peer has room for.
func (c *conn) put(p []byte, now time.Time) int {
	p = p[:min(len(p), bufferBytes-c.peer.buffered)]
	if len(p) > 0 {
		c.unsent = append(c.unsent, p...)
		c.peer.buffered += len(p)
		c.transmit(now)
	}
	return len(p)
}

// dispatch returns when something that is sent now reaches the peer, which is never before what was sent earlier.
func (c *conn) dispatch(now time.Time) time.Time {
	n := c.host.network
	if due := now.Add(n.travelTime() + n.rulesFor(c.link).Delay); due.After(c.peer.lastDue) {
		c.peer.lastDue = due
	}
	c.peer.readers.wakeBy(c.peer.lastDue)
	return c.peer.lastDue
}

// endStream lets the peer read to the end of what has been written, and then io.EOF.
func (c *conn) endStream() {
	c.finished = true
	c.transmit(time.Now())
}

// fail ends this end, and drops what it has not read.
func (c *conn) fail(err error) {
	c.err, c.inbox = err, nil
	c.endStream()
	delete(c.host.network.conns, c)
	c.wake()
	c.peer.writers.wake()
}

func (c *conn) reset() {
	if c.err == nil {
		c.fail(syscall.ECONNRESET)
	}
}

func (c *conn) wake() {
	c.readers.wake()
	c.writers.wake()
}

func (c *conn) Close() error {
	return c.change("close", func() { c.fail(net.ErrClosed) })
}

// CloseWrite is that of net.TCPConn.
func (c *conn) CloseWrite() error {
	return c.change("close", func() {
		c.endStream()
		c.writers.wake()
	})
}

func (c *conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	return c.setDeadline(&c.readDeadline, &c.readers, t)
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	return c.setDeadline(&c.writeDeadline, &c.writers, t)
}

func (c *conn) setDeadline(deadline *time.Time, waiting *waiters, t time.Time) error {
	return c.change("set", func() {
		*deadline = t
		if !t.IsZero() {
			waiting.wakeBy(t)
		}
	})
}

// change calls do under the lock, unless this end has been closed.
func (c *conn) change(op string, do func()) error {
	c.host.network.mu.Lock()
	defer c.host.network.mu.Unlock()
	if errors.Is(c.err, net.ErrClosed) {
		return socketError(op, c.peer.address, net.ErrClosed)
	}
	do()
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return c.address }
func (c *conn) RemoteAddr() net.Addr { return c.peer.address }
