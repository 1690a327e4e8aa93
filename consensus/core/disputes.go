package core

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// stallNotice is how long output waits for confirmation before the log and the status say so.
const stallNotice = time.Second

// stallWatch notices output that no majority confirms.
type stallWatch struct {
	// waited is how long the output at position has.
	position lockstep.Position
	waited   time.Duration
	// reason is zero until that is stallNotice, and logged is set once the log has it.
	reason confirm.Wait
	logged bool
}

func (w *stallWatch) sweep(n *node, wait confirm.Wait) {
	if wait.Position == 0 || wait.Position != w.position {
		*w = stallWatch{position: wait.Position}
		return
	}
	w.waited += SweepInterval
	if w.waited < stallNotice {
		return
	}
	w.reason = wait
	// Without a leader nothing is expected to move.
	if !w.logged && (n.Raft.Leader != 0 || wait.Disputed != 0) {
		w.logged = true
		n.warn("output is held back until a majority confirms it", "reason", wait.String())
	}
}

// imageDispute has the leader suspend the cluster if every voter has taken an image, and no majority has the same.
// Such replicas would sooner or later differ in their output, and no image could be trusted to mend one.
type imageDispute struct {
	// These are the last images for which this member has warned, and has suspended the cluster.
	warnedAt, suspendedAt lockstep.Position
}

func (d *imageDispute) sweep(l *leadership) {
	position, final := l.tally.ImageDispute()
	check := batch.Check{Position: position, Image: true}
	switch {
	case final && position > d.suspendedAt && l.sequencer.started && !l.node.config.Tally.Ignore:
		d.suspendedAt = position
		l.node.log(slog.LevelError, "the cluster is suspended", "reason", DisputeText(check))
		l.requestAction(batch.ClusterActionRequest{Action: schema.ActionSuspend, Dispute: check})
	case position > max(d.warnedAt, d.suspendedAt):
		d.warnedAt = position
		l.node.warn(fmt.Sprintf("the replicas differ in their %v, and no majority agrees yet", check))
	}
}

// DisputeText says why a cluster has suspended itself.
func DisputeText(check batch.Check) string {
	return fmt.Sprintf("the replicas differ in their %v, and no majority agrees: the service is not deterministic, or the builds differ", check)
}
