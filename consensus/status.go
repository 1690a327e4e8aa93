package consensus

import (
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func (m *Module) serveStatus(*adminCall) (any, error) {
	result := wire.StatusResult{Status: m.Status(), Members: map[ids.Member]string{}, Sites: m.config.Locator.Sites()}
	result.View, _ = m.View()
	for _, id := range m.roster.Members() {
		result.Members[id] = m.roster.Address(id).Client
	}
	return result, nil
}

// ready reports whether this node knows a leader, and its service has reached that leader's term.
func (m *Module) ready() bool {
	state := m.view.get()
	return state.leader != 0 && m.link.Progress().Term == state.term
}

// Status describes this node.
func (m *Module) Status() wire.MemberStatus {
	progress, state, image := m.link.Progress(), m.view.get(), m.images.Newest()
	first, _ := m.log.Range()
	status := wire.MemberStatus{
		ID: m.member, Role: wire.Follower, Address: m.roster.Address(m.member).Client, Term: state.term,
		// After a restart from an image, the agent is ahead of what Raft has told this process.
		CommitPosition: max(m.log.CommitPosition(), progress.Applied), AppliedPosition: progress.Applied,
		ConfirmedPosition: min(m.link.Output.Released(), progress.Applied), FirstPosition: first,
		ImagePosition: image.Position, ImageDigest: image.Digest, Suspended: progress.Suspended,
		AppVersion: progress.AppVersion, AppVersions: m.config.AppVersions,
		History: progress.History, StreamHoles: m.config.Streams.Store.Incomplete(),
	}
	if !m.votes() {
		status.Role = wire.NonVoter
	}
	if status.Quarantine = m.config.Quarantine; progress.Dispute.Position != 0 {
		status.SuspendedFor = disputeText(progress.Dispute)
	}
	if stall := m.divergence.stall.Load(); stall != nil {
		status.Waiting = stall.String()
		if stall.Disputed != 0 {
			status.Suspended, status.SuspendedFor = true, status.Waiting
		}
	}
	if doubt := m.replica.Members.Doubt(); doubt != "" {
		status.InDoubt, status.Waiting = true, doubt
	}
	status.ClockSkew = m.time.skew()
	if m.ctx.Err() == nil && !m.diverged() {
		caughtUp, _ := m.caughtUp()
		status.Ready = caughtUp && m.ready()
		if state.leader == m.member {
			status.Role = wire.Leader
		}
	}
	return status
}
