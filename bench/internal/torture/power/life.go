package power

import (
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/promise"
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

	dead atomic.Bool
	tap  promise.Tap
}

func (l *life) isDead() bool { return l.dead.Load() }

// kill must come before the disk is copied, or the node could promise more than the copy holds.
func (l *life) kill() {
	l.dead.Store(true)
	l.tap.Stop()
	l.host.Kill()
}

func (l *life) record(event any) {
	if !l.isDead() {
		l.rig.record(event)
	}
}

func (l *life) environment() environment.Environment {
	return environment.Environment{
		FS:     workload.WatchImages(testkit.WithOverwrites(l.disk.Mount(l.before)), l.member.config.ID, l.record),
		Listen: l.host.Listen, DialPeer: l.tap.Dialer(l.host.Dial), Boot: l.disk.Boot(), SegmentBytes: l.rig.segmentBytes,
	}
}
