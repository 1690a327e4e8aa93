package consensus

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// stallNotice is how long output waits for confirmation before the log and the status say so.
const stallNotice = time.Second

// divergenceState is what the module does about its confirmer's findings.
type divergenceState struct {
	// verdict is set once this replica has diverged. It serves nobody from then on.
	verdict atomic.Pointer[confirm.Divergence]
	// ignored is set instead under IgnoreDivergence.
	ignored atomic.Pointer[confirm.Divergence]
	// stall is why output has waited for stallNotice or longer, or nil.
	stall atomic.Pointer[confirm.Wait]

	// The rest is under Module.mu.

	// stopping is how long ago the verdict came.
	stopping time.Duration
	// waited is how long the output at waitingAt has, and told whether the log says so.
	waited    time.Duration
	waitingAt ids.Position
	told      bool
	// warned is about a divergence that is ignored.
	warned bool
	// disputedImage is the last for which this node has warned, and suspendedAt the last for which it has suspended the cluster.
	disputedImage, suspendedAt ids.Position
}

func (m *Module) startConfirmer(past confirm.Config, note *disk.Note) {
	m.confirmer = &confirmer{
		self: past.Self, tally: confirm.NewTally(past), note: note, listeners: map[*listener]bool{}, fail: m.stop, diverge: m.onDivergence,
		release: func(position ids.Position) {
			// In this order: whoever finds a position released may look for its events.
			if position > m.link.Output.Released() {
				m.config.Streams.Store.Release(position)
				m.link.Output.Release(position)
			}
		},
	}
	m.link.Confirmer = m.confirmer
}

func (m *Module) followVoters(members members.Membership) {
	var voters []ids.Replica
	for replica, votes := range members.Votes {
		if votes {
			voters = append(voters, replica)
		}
	}
	m.confirmer.update(func(t *confirm.Tally) { t.SetVoters(voters) })
}

func (m *Module) onDivergence(d *confirm.Divergence) (stops bool) {
	if m.config.IgnoreDivergence {
		m.divergence.ignored.Store(d)
		return false
	}
	if !m.diverged() {
		d.Replay = !m.readiness.hasCaughtUp()
		m.divergence.verdict.Store(d)
		signal(m.view.changed)
	}
	return true
}

func (m *Module) diverged() bool { return m.divergence.verdict.Load() != nil }

// onImageTaken is for an image that every member takes.
func (m *Module) onImageTaken(position ids.Position) {
	if image, found := m.images.At(position); found {
		digest, _ := strconv.ParseUint(image.Digest[:16], 16, 64) // the store wrote it
		m.confirmer.feed(func(t *confirm.Tally) { t.TookImage(confirm.Image{Position: position, Digest: digest}) })
	}
}

// stopAfterDivergence stops the node once its last report has had time to leave, and it has handed over or has tried for
// an election's time.
func (m *Module) stopAfterDivergence(sweep bool) {
	d := &m.divergence
	m.resign()
	if (m.leader != m.member && d.stopping > 2*followerPace) || d.stopping > m.config.Engine.ElectionTimeout {
		m.stop(d.verdict.Load())
		return
	}
	if m.leader == m.member {
		signal(m.handover.urged)
	}
	if sweep {
		d.stopping += sweepInterval
	}
}

// watchConfirmation runs once a sweep.
func (m *Module) watchConfirmation() {
	d, wait := &m.divergence, m.confirmer.wait()
	if ignored := d.ignored.Load(); ignored != nil && !d.warned {
		d.warned = true
		m.logger.Warn("this replica goes on, since ignore_divergence is set", "finding", ignored.Error())
	}
	if wait.Position == 0 || wait.Position != d.waitingAt {
		d.waited, d.waitingAt, d.told = 0, wait.Position, false
		d.stall.Store(nil)
		return
	}
	d.waited += sweepInterval
	if d.waited < stallNotice {
		return
	}
	d.stall.Store(&wait)
	// Without a leader nothing is expected to move.
	if !d.told && (m.leader != 0 || wait.Disputed != 0) {
		d.told = true
		m.logger.Warn("output is held back until a majority confirms it", "reason", wait.String())
	}
}

// checkImages is the leader's part, once a sweep. Replicas whose images all differ would sooner or later differ
// in their output, and no image could be trusted to mend one. So the cluster is suspended.
func (m *Module) checkImages(l *leadership) {
	var check batch.Check
	var final bool
	m.confirmer.read(func(t *confirm.Tally) { check.Position, final = t.ImageDispute() })
	check.Image = true
	switch d := &m.divergence; {
	case final && check.Position > d.suspendedAt && l.sequencer.started && !m.config.IgnoreDivergence:
		d.suspendedAt = check.Position
		m.logger.Error("the cluster is suspended", "reason", disputeText(check))
		l.requestAction(batch.ClusterActionRequest{Action: schema.ActionSuspend, Dispute: check})
	case check.Position > max(d.disputedImage, d.suspendedAt):
		d.disputedImage = check.Position
		m.logger.Warn(fmt.Sprintf("the replicas differ in their %v, and no majority agrees yet", check))
	}
}

// knowsDispute reports whether replicas differ, with no majority for any, and no operator has resumed in spite of it.
func (m *Module) knowsDispute() bool {
	var image ids.Position
	var final bool
	m.confirmer.read(func(t *confirm.Tally) { image, final = t.ImageDispute() })
	return !m.config.IgnoreDivergence && (m.confirmer.wait().Disputed != 0 || (image != 0 && !final))
}

func disputeText(check batch.Check) string {
	return fmt.Sprintf("the replicas differ in their %v, and no majority agrees: the service is not deterministic, or the builds differ", check)
}
