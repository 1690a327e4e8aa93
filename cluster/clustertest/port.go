package clustertest

import (
	"net"
	"sync"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/cluster"
)

// port passes its connections to the node that holds its lease, and hangs up while there is none.
type port struct {
	net.Listener
	member cluster.MemberID
	lease  atomic.Pointer[lease]
}

func (p *port) serve() {
	for {
		conn, err := p.Accept()
		if err != nil {
			return
		}
		if l := p.lease.Load(); l == nil || !l.deliver(conn) {
			_ = conn.Close()
		}
	}
}

// lease is the listener that one run of a node sees.
type lease struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (l *lease) deliver(conn net.Conn) bool {
	select {
	case l.conns <- conn:
		return true
	case <-l.closed:
		return false
	}
}

func (l *lease) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *lease) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *lease) Addr() net.Addr { return l.address }
