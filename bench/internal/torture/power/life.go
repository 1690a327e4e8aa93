package power

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/network"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// life is one run of a node. Goroutines cannot be stopped dead, so after a cut the node runs on as a
// ghost until it is closed: it keeps the old disk, and nothing that it says or does is seen.
type life struct {
	rig    *rig
	member *member
	disk   *vfs.MemFS
	boot   uint64
	// node is nil until the start has succeeded. It belongs to the rig's goroutine.
	node           *cluster.Node
	clients, peers *listener

	started atomic.Bool
	// installing is set from the first byte of a leader's snapshot to the step that records it.
	installing atomic.Bool
	// ingesting is set from the first byte of a table of events to the batch after it.
	ingesting atomic.Bool
	// harmed is set by an I/O error, after which the node may stop. While failing is set, every change fails.
	harmed, failing atomic.Bool

	mu     sync.Mutex
	ghost  bool
	dialed []*tappedConn
}

func (l *life) isGhost() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ghost
}

// sever makes a ghost. It must come before the disk is copied, or the node could promise more than the copy holds.
func (l *life) sever() {
	l.mu.Lock()
	l.ghost = true
	for _, conn := range l.dialed {
		_ = conn.Close()
	}
	l.mu.Unlock()
	l.rig.network.Detach(l.member.config.ID)
}

func (l *life) record(event any) {
	if !l.isGhost() {
		l.rig.record(event)
	}
}

func (l *life) environment() environment.Environment {
	config := l.member.config
	env := environment.From(context.Background())
	env.FS = workload.WatchImages(hookedFS{FS: l.disk, before: l.before, cutting: &l.rig.mu}, config.ID, l.record)
	env.SegmentBytes = l.rig.segmentBytes
	env.Boot = l.boot
	env.DialPeer = l.dial
	env.Listen = func(address string) (net.Listener, error) {
		if address == config.Members[config.ID-1].ClientAddress {
			return l.clients, nil
		}
		return l.peers, nil
	}
	return env
}

// dial opens no socket: between members, the proxy carries pipes.
func (l *life) dial(_ context.Context, address string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, peer := range l.member.config.Members {
		if peer.PeerAddress == address && !l.ghost {
			ours, theirs := net.Pipe()
			go l.rig.network.Carry(network.Link{From: l.member.config.ID, To: peer.ID}, theirs)
			conn := &tappedConn{Conn: ours, life: l}
			l.dialed = append(l.dialed, conn)
			return conn, nil
		}
	}
	return nil, net.ErrClosed
}

func (l *life) accept(forClients bool) (net.Conn, error) {
	if forClients {
		return l.clients.connect()
	}
	return l.peers.connect()
}

// tappedConn keeps what a node has written to a peer, under life.mu.
type tappedConn struct {
	net.Conn
	life    *life
	written []byte
}

func (c *tappedConn) Write(p []byte) (int, error) {
	c.life.mu.Lock()
	if !c.life.ghost {
		c.written = append(c.written, p...)
	}
	c.life.mu.Unlock()
	return c.Conn.Write(p)
}

// listener is a node's port, in memory.
type listener struct {
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func newListener() *listener {
	return &listener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *listener) connect() (net.Conn, error) {
	ours, theirs := net.Pipe()
	select {
	case l.conns <- theirs:
		return ours, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
