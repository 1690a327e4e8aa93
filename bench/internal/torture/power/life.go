package power

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// life is one run of a node. Goroutines cannot be stopped dead, so after a cut the node is dead but runs on
// until it is closed: it keeps the old disk, and nothing that it says or does is seen.
type life struct {
	rig    *rig
	member *member
	disk   *testkit.Disk
	host   *testkit.Host
	// node is nil until the start has succeeded. It belongs to the rig's goroutine.
	node *cluster.Node

	started atomic.Bool
	// installing is set from the first byte of a leader's snapshot to the step that records it.
	installing atomic.Bool
	// ingesting is set from the first byte of a table of events to the batch after it.
	ingesting atomic.Bool
	// hadError is set by an I/O error, after which the node may stop. While failing is set, every change fails.
	hadError, failing atomic.Bool

	mu     sync.Mutex
	dead   bool
	dialed []*tappedConn
}

func (l *life) isDead() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dead
}

// kill must come before the disk is copied, or the node could promise more than the copy holds.
func (l *life) kill() {
	l.mu.Lock()
	l.dead = true
	l.mu.Unlock()
	l.host.Kill()
}

func (l *life) record(event any) {
	if !l.isDead() {
		l.rig.record(event)
	}
}

func (l *life) environment() environment.Environment {
	return environment.Environment{
		FS:     workload.WatchImages(l.disk.Mount(l.before), l.member.config.ID, l.record),
		Listen: l.host.Listen, DialPeer: l.dial, Boot: l.disk.Boot(), SegmentBytes: l.rig.segmentBytes,
	}
}

func (l *life) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := l.host.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	tapped := &tappedConn{Conn: conn, life: l}
	if !l.dead {
		l.dialed = append(l.dialed, tapped)
	}
	return tapped, nil
}

// tappedConn keeps what a node has written to a peer, under life.mu.
type tappedConn struct {
	net.Conn
	life    *life
	written []byte
}

func (c *tappedConn) Write(p []byte) (int, error) {
	c.life.mu.Lock()
	if !c.life.dead {
		c.written = append(c.written, p...)
	}
	c.life.mu.Unlock()
	return c.Conn.Write(p)
}
