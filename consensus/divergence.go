package consensus

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// disputePatience is how long a leader waits for more reports to settle a dispute over output. For one over
// images it waits for the stall timeout.
const disputePatience = time.Second

// ErrDiverged matches a Divergence.
var ErrDiverged = errors.New("this replica has diverged")

// Divergence is the cause of a node's stop when a majority agrees against it.
type Divergence struct {
	// Image is set if it showed in an image, and not in the output.
	Image bool `json:"image"`
	// It was alike up to position After, as far as is known, and differs by position By.
	After    ids.Position `json:"after"`
	By       ids.Position `json:"by"`
	Majority []ids.Member `json:"majority"`
}

func (d *Divergence) Error() string { return fmt.Sprintf("%v: %s", ErrDiverged, d.describe()) }

// Is matches ErrDiverged.
func (d *Divergence) Is(target error) bool { return target == ErrDiverged }

func (d *Divergence) describe() string {
	what := "output"
	if d.Image {
		what = "image"
	}
	return fmt.Sprintf("its %s came to differ from that of members %v between positions %d and %d", what, d.Majority, d.After, d.By)
}

// auditState is the module's side of the audit.
type auditState struct {
	audit
	// unlogged is this replica's latest reports, one of each kind at most, until they show in the log.
	unlogged []unloggedReport
	// disputed is how long the dispute has lasted, while this node has led.
	disputed time.Duration
	// warned is set once a difference that does not stop the node has been logged.
	warned bool
	// verdict is set once this replica has diverged. It then only waits, for fenced so far, to hand over.
	verdict *Divergence
	fenced  time.Duration
}

// unloggedReport was last proposed in term, waited ago.
type unloggedReport struct {
	batch.Report
	term   ids.Term
	waited time.Duration
}

func (m *Module) onOwnReport(report batch.Report) {
	a := &m.audit
	a.add(report)
	a.unlogged = slices.DeleteFunc(a.unlogged, func(old unloggedReport) bool { return old.Image == report.Image })
	a.unlogged = append(a.unlogged, unloggedReport{Report: report})
}

// onImageTaken is for an image that every member takes.
func (m *Module) onImageTaken(position ids.Position) {
	if image, found := m.images.At(position); found {
		digest, _ := strconv.ParseUint(image.Digest[:16], 16, 64) // the store wrote it
		m.onOwnReport(batch.Report{Member: m.member, Check: batch.Check{Position: position, Image: true}, Digest: digest})
	}
}

func (m *Module) onReported(e control.Reported, state raftState) {
	// A member that was behind gets old reports after its start. If every member has had a new build since,
	// so has the leader, and they are from an earlier term.
	a, live := &m.audit, e.Position > m.agent.lagFrom && state.firstLiveTerm != 0 && e.Term >= state.firstLiveTerm
	a.voters = m.roster.Voters()
	f := a.count(e.Report, live)
	if live && e.Report.Member == m.member {
		a.unlogged = slices.DeleteFunc(a.unlogged, func(own unloggedReport) bool { return own.Check == e.Report.Check && own.Digest == e.Report.Digest })
	}
	if l := m.leadership; l != nil && f.differs && live {
		l.sequencer.unchecked = true // so that a member which has just replayed is judged even if all is quiet
	}
	switch {
	case f.outvoted == nil || a.verdict != nil:
	case live && !m.config.IgnoreDivergence:
		a.verdict = f.outvoted
		m.diverged.Store(true)
		m.resign()
		m.fence()
	case !a.warned:
		a.warned = true
		m.logger.Warn("this build does not do what the cluster has recorded", "finding", f.outvoted.describe())
	}
}

// sendReports runs once a sweep. Raft may drop a proposal, and no later report need ever come, so each is repeated
// to a new leader, and after a while to the same. One that is logged twice counts once.
func (m *Module) sendReports() {
	if m.leader == 0 || m.agent.progress.Applied < m.agent.lagFrom || !m.votes() {
		return
	}
	for i := range m.audit.unlogged {
		r := &m.audit.unlogged[i]
		if m.agent.stalled == 0 { // a hung agent would not see it in the log
			r.waited += sweepInterval
		}
		if r.term != m.term || r.waited >= disputePatience {
			r.term, r.waited = m.term, 0
			m.raft.Propose(r.Encode())
		}
	}
}

// fence stops a node that has diverged, once it has handed over or has tried for an election's time.
func (m *Module) fence() {
	a := &m.audit
	if m.leader != m.member || a.fenced > m.config.Engine.ElectionTimeout {
		m.stop(a.verdict)
		return
	}
	signal(m.handover.urged)
	a.fenced += sweepInterval
}

// checkReplicas is the leader's part, once a sweep: it calls for checkpoints, suspends the cluster over a
// dispute, and resumes it if a late report settles that.
func (m *Module) checkReplicas(l *leadership) {
	a, s := &m.audit, l.sequencer
	if l.sinceCheckpoint += sweepInterval; l.sinceCheckpoint >= m.config.CheckpointInterval && (s.unchecked || a.dispute != nil) {
		l.sinceCheckpoint, s.checkpoint = 0, true
	}
	if a.dispute != nil && len(m.otherVoters()) == 0 {
		a.dispute = nil // the others have been removed, so no report will come to settle it
	}
	if a.disputed += sweepInterval; a.dispute == nil {
		a.disputed = 0
	}
	switch was := m.agent.progress.Dispute; {
	case !s.started || len(l.actions) > 0:
	case s.suspended && was.Position != 0 && *a.agreed(was.Image) >= was.Position:
		m.logger.Info("a majority of the replicas agrees after all, so the cluster resumes")
		l.requestAction(batch.ClusterActionRequest{Action: schema.ActionResume})
	case a.dispute != nil && !s.suspended && !m.config.IgnoreDivergence && m.disputeStands():
		check := a.dispute.own.Check
		m.logger.Error("the cluster is suspended", "reason", disputeText(check))
		l.requestAction(batch.ClusterActionRequest{Action: schema.ActionSuspend, Dispute: check})
	}
}

func (m *Module) disputeStands() bool {
	a, patience := &m.audit, disputePatience
	if a.dispute.own.Image {
		patience = m.config.StallTimeout
	}
	return len(a.dispute.live) >= len(m.otherVoters()) || a.disputed >= patience
}

func disputeText(check batch.Check) string {
	return fmt.Sprintf("the replicas differ in their %v, and no majority agrees: the service is not deterministic, or the builds differ", check)
}
