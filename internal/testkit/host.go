package testkit

import (
	"context"
	"net"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// Host is one process's access to a network: one run of a node, or some clients. It is safe for concurrent use.
type Host struct {
	network *Network
	member  lockstep.MemberID

	// The network's lock guards these.
	killed  bool
	freezes int
}

// Host returns a new host for a member, or for Clients.
func (n *Network) Host(member lockstep.MemberID) *Host { return &Host{network: n, member: member} }

// Dial connects to an address. Over TCP, one that is not the network's is dialled directly.
func (h *Host) Dial(ctx context.Context, address string) (net.Conn, error) {
	n := h.network
	if err := h.awaitSYN(address, func(d time.Duration) error { return n.sleep(ctx, d) }); err != nil {
		return nil, err
	}
	if n.overTCP {
		return h.dialTCP(ctx, address)
	}
	to, err := parseAddress(address)
	if err != nil {
		return nil, socketError("dial", nil, err)
	}
	remote := net.TCPAddrFromAddrPort(to)
	select {
	case <-time.After(n.travelTime()):
	case <-ctx.Done():
		return nil, socketError("dial", remote, ctx.Err())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.ports[to]
	if p == nil || p.listener == nil || !h.reaches(p.member) {
		return nil, socketError("dial", remote, syscall.ECONNREFUSED)
	}
	near, far := n.connect(h, p.listener.host, remote)
	p.listener.enqueue(far)
	return near, nil
}

// reaches is for a caller that holds the lock.
func (h *Host) reaches(member lockstep.MemberID) bool {
	return !h.killed && h.network.ctx.Err() == nil && !h.network.rulesFor(h.linkTo(member)).Refuse
}

// Listen opens a port. In memory that may be any that is free. Over TCP it must be one from Reserve.
func (h *Host) Listen(address string) (net.Listener, error) {
	n := h.network
	at, err := parseAddress(address)
	if err != nil {
		return nil, socketError("listen", nil, err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.overTCP {
		if at.Port() == 0 {
			at = n.freeAddress()
		}
		if n.ports[at] == nil {
			n.ports[at] = new(port)
		}
	}
	p, local := n.ports[at], net.TCPAddrFromAddrPort(at)
	switch {
	case p == nil || h.killed:
		return nil, socketError("listen", local, syscall.EADDRNOTAVAIL)
	case p.listener != nil:
		return nil, socketError("listen", local, syscall.EADDRINUSE)
	}
	p.member, p.listener = h.member, &listener{host: h, port: p, address: local}
	return p.listener, nil
}

// Kill does what the kernel does for a process that has died: it closes the host's ports and connections. What the
// host had written still arrives, and nothing more can be sent. It is for a network in memory.
func (h *Host) Kill() {
	n := h.network
	n.mu.Lock()
	defer n.mu.Unlock()
	h.killed = true
	for _, p := range n.ports {
		if p.listener != nil && p.listener.host == h {
			p.listener.close()
		}
	}
	for c := range n.conns {
		if c.host == h {
			c.reset()
		}
	}
}

// Freeze holds all bytes to and from the host, until thaw is called. It is for a network in memory.
func (h *Host) Freeze() (thaw func()) {
	change := func(by int) {
		h.network.mu.Lock()
		defer h.network.mu.Unlock()
		h.freezes += by
		h.network.wakeAll()
	}
	change(1)
	return func() { change(-1) }
}

func (h *Host) isFrozen() bool { return h.freezes > 0 && !h.killed }

// listener is a port for as long as one host listens on it. The network's lock guards it.
type listener struct {
	host      *Host
	port      *port
	address   net.Addr
	backlog   []net.Conn
	accepting waiters
}

func (l *listener) enqueue(c net.Conn) {
	l.backlog = append(l.backlog, c)
	l.accepting.wake()
}

func (l *listener) Accept() (net.Conn, error) {
	mu := &l.host.network.mu
	mu.Lock()
	defer mu.Unlock()
	for len(l.backlog) == 0 {
		if l.port.listener != l {
			return nil, socketError("accept", l.address, net.ErrClosed)
		}
		l.accepting.wait(mu, time.Time{})
	}
	c := l.backlog[0]
	l.backlog = l.backlog[1:]
	return c, nil
}

func (l *listener) Close() error {
	l.host.network.mu.Lock()
	defer l.host.network.mu.Unlock()
	l.close()
	return nil
}

func (l *listener) close() {
	if l.port.listener == l {
		l.port.listener = nil
	}
	for _, waiting := range l.backlog {
		if c, inMemory := waiting.(*conn); inMemory {
			c.reset()
		} else {
			_ = waiting.Close()
		}
	}
	l.backlog = nil
	l.accepting.wake()
}

func (l *listener) Addr() net.Addr { return l.address }
