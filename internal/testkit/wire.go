package testkit

import (
	"bytes"
	"context"
	"net"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// These are Linux's timers. Since 6.5 it repeats the first few SYNs a second apart, which only makes a dial quicker.
const (
	firstRetransmission = 200 * time.Millisecond
	maxRetransmission   = 2 * time.Minute
	firstSYNInterval    = time.Second
	synRetries          = 6
)

const (
	// queueTime is how much a slow link's own queue holds. What does not fit waits in its sender's buffer.
	queueTime = 50 * time.Millisecond
	// A connection's turn on a slow link is one segment, or a turnsPerSecond-th of the rate if that is more.
	segmentBytes   = 1460
	turnsPerSecond = 200
)

// sender is the part of a conn that a kernel plays: it keeps what was written until the link has carried it, even
// after a close.
type sender struct {
	unsent []byte
	// finished says that the end of the stream follows unsent.
	finished bool
	// next is set while the sender waits for a retransmission, or for its turn on a slow link.
	next *time.Timer
	// backoff is the present wait for a retransmission, or 0 if the last packet got through.
	backoff time.Duration
}

// drops reports whether packets are lost either way. TCP gets nowhere without its acknowledgements.
func (n *Network) drops(link Link) bool { return n.rulesFor(link).Drop || n.rulesFor(link.back()).Drop }

// transmit passes on as much as the link carries now, and sets a timer for the rest. The caller holds the lock.
func (c *conn) transmit(now time.Time) {
	n := c.host.network
	for c.next == nil && (len(c.unsent) > 0 || (c.finished && !c.peer.ended)) {
		rules := n.rulesFor(c.link)
		if rules.Drop || n.rulesFor(c.peer.link).Drop {
			c.backoff = min(max(2*c.backoff, firstRetransmission+n.latency+rules.Delay), maxRetransmission)
			c.transmitAfter(c.backoff)
			return
		}
		c.backoff = 0
		if c.peer.err != nil && !c.ended {
			c.peer.answerWithReset(now)
		}
		switch {
		case len(c.unsent) == 0:
			c.peer.ended = true
			c.dispatch(now)
			c.peer.writers.wake()
		case rules.BytesPerSecond > 0:
			c.takeTurn(now, rules.BytesPerSecond)
		default:
			c.peer.inbox = append(c.peer.inbox, packet{data: c.unsent, due: c.dispatch(now)})
			c.unsent = nil
		}
	}
}

// takeTurn queues some bytes behind those of all connections that share the link's direction.
func (c *conn) takeTurn(now time.Time, rate int64) {
	n, direction := c.host.network, Link{From: c.host.member, To: c.peer.host.member}
	size := min(int64(len(c.unsent)), max(segmentBytes, rate/turnsPerSecond))
	queued := max(0, n.busyUntil[direction].Sub(now)) + time.Duration(size*int64(time.Second)/rate)
	n.busyUntil[direction] = now.Add(queued)
	c.peer.inbox = append(c.peer.inbox, packet{data: bytes.Clone(c.unsent[:size]), due: c.dispatch(now.Add(queued))})
	c.unsent = c.unsent[size:]
	if queued > queueTime {
		c.transmitAfter(queued - queueTime)
	}
}

func (c *conn) transmitAfter(wait time.Duration) {
	n := c.host.network
	c.next = time.AfterFunc(wait, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		c.next = nil
		if c.peer.err != nil && c.err != nil {
			c.unsent = nil
		} else {
			c.transmit(time.Now())
		}
	})
}

// answerWithReset is what a closed end does when a packet reaches it: it drops what it has yet to send.
func (c *conn) answerWithReset(now time.Time) {
	c.unsent, c.backoff, c.peer.ended = nil, 0, true
	c.dispatch(now)
	c.peer.writers.wake()
}

// awaitSYN returns once a dial's first packet, or a retransmission of it, finds the link working. It spends the time
// between them in wait.
func (h *Host) awaitSYN(address string, wait func(time.Duration) error) error {
	to, _ := parseAddress(address) // what cannot be parsed is no port of the network's
	isLost := func() bool {
		h.network.mu.Lock()
		defer h.network.mu.Unlock()
		p := h.network.ports[to]
		return p != nil && h.network.ctx.Err() == nil && h.network.drops(h.linkTo(p.member))
	}
	for retries := 0; isLost(); retries++ {
		err := wait(firstSYNInterval << retries)
		if err == nil && retries == synRetries {
			err = syscall.ETIMEDOUT
		}
		if err != nil {
			return socketError("dial", net.TCPAddrFromAddrPort(to), err)
		}
	}
	return nil
}

func (h *Host) linkTo(member lockstep.MemberID) Link { return Link{From: h.member, To: member} }

// sleep ends early with the context, or with the network.
func (n *Network) sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-n.ctx.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}
