// Package status says how a node is: to its embedder, to clients, to its monitor and to the other members.
package status

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/members/changes"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/consensus/reads"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// Reporter gathers a member's status from its parts. Any goroutine may use it, even once the node has stopped. It
// never waits for the service.
type Reporter struct {
	Self        lockstep.MemberID
	AppVersions lockstep.AppVersions
	Quarantine  []lockstep.Poison
	// Page is the URL of the node's status page, for the others' to link to. It may be empty.
	Page string

	Observed     core.Guarded[core.Observation]
	Health       core.Guarded[core.Health]
	Lag          core.Guarded[core.Lag]
	Clock        core.Guarded[core.Clock]
	Confirmation core.Guarded[core.Confirmation]
	// Serving is false once the node is stopping, or has diverged.
	Serving func() bool
	// Doubt says why the member is in doubt, or is empty.
	Doubt func() string
	// StreamsDamaged says whether the streams are known to have rot.
	StreamsDamaged func() bool
	// Fitness says whether the member could lead.
	Fitness func(context.Context, peer.StatusRequest) (fitness core.Fitness, wantsLead bool)
	Reads   *reads.Reader
	Dial    peer.Dialer

	// Membership is Raft's, with a channel that is closed at its next change.
	Membership func() (members.Membership, <-chan struct{})
	Agent      *measure.Agent

	Roster  *members.Roster
	Log     *log.Log
	Images  *snapshot.Store
	Streams *streamstore.Store

	// Clients is the module's. It fails unless this member leads.
	Clients func() ([]lockstep.ClientInfo, error)

	archive  atomic.Pointer[func() *lockstep.ArchiveStatus]
	sessions atomic.Pointer[sessionsAt]
}

// sessionsLife is how long a summary of the sessions is reused. Making one holds up the leader's messages for a moment,
// and any client may ask for the page.
const sessionsLife = time.Second

type sessionsAt struct {
	*measure.Sessions
	at time.Time
}

// SetArchive is for a member that has one. Any goroutine may call the function from then on.
func (r *Reporter) SetArchive(status func() *lockstep.ArchiveStatus) { r.archive.Store(&status) }

// sumUpSessions returns nil unless this member leads.
func (r *Reporter) sumUpSessions() *measure.Sessions {
	if last := r.sessions.Load(); last != nil && time.Since(last.at) < sessionsLife {
		return last.Sessions
	}
	all, err := r.Clients()
	if err != nil {
		return nil
	}
	sessions := measure.SumUp(all)
	r.sessions.Store(&sessionsAt{sessions, time.Now()})
	return sessions
}

func (r *Reporter) observed() core.Observation {
	return core.Get(r.Observed, func(o *core.Observation) core.Observation { return *o })
}

func (r *Reporter) lag() (caughtUp bool, lag time.Duration) {
	r.Lag.Read(func(l *core.Lag) { caughtUp, lag = l.Judge() })
	return caughtUp, lag
}

// Status describes this member.
func (r *Reporter) Status() lockstep.MemberStatus {
	o, image := r.observed(), r.Images.Newest()
	progress := o.Progress
	first, _ := r.Log.Range()
	membership, _ := r.Membership()
	status := lockstep.MemberStatus{
		ID: r.Self, Role: lockstep.Follower, Address: r.Roster.Address(r.Self).Client, Term: o.Raft.Term,
		Leader: o.Raft.Leader, Standings: changes.Standings(membership), SnapshotFailed: r.Agent.SnapshotsFail.Load(),
		// After a restart from an image, the agent is ahead of what Raft has told this process.
		CommitPosition: max(r.Log.CommitPosition(), progress.Applied), AppliedPosition: progress.Applied,
		ConfirmedPosition: min(o.Released, progress.Applied), FirstPosition: first,
		ImagePosition: image.Position, ImageDigest: image.Digest, Suspended: progress.Suspended,
		AppVersion: progress.AppVersion, AppVersions: r.AppVersions, Quarantine: r.Quarantine,
		History: progress.History, StreamHoles: r.Streams.Incomplete(), ClockSkew: core.Get(r.Clock, (*core.Clock).Skew),
	}
	if archive := r.archive.Load(); archive != nil {
		status.Archive = (*archive)()
	}
	if _, votes := r.Roster.Standing(r.Self); !votes {
		status.Role = lockstep.NonVoter
	}
	if progress.Dispute.Position != 0 {
		status.SuspendedFor = core.DisputeText(progress.Dispute)
	}
	if stall := core.Get(r.Confirmation, (*core.Confirmation).Stall); stall.Position != 0 {
		status.Waiting = stall.String()
		if stall.Disputed != 0 {
			status.Suspended, status.SuspendedFor = true, status.Waiting
		}
	}
	if doubt := r.Doubt(); doubt != "" {
		status.InDoubt, status.Waiting = true, doubt
	}
	if r.Serving() {
		caughtUp, _ := r.lag()
		status.Ready = caughtUp && o.InTerm()
		if o.Raft.Leader == r.Self {
			status.Role = lockstep.Leader
		}
		r.Health.Read(func(h *core.Health) { addHealth(&status, h, o.InTerm()) })
	}
	return status
}

func addHealth(status *lockstep.MemberStatus, health *core.Health, inTerm bool) {
	switch health.Obstacle() {
	case core.LogHung, core.StreamsHung:
		status.Ready = false
	case core.LowOnSpace:
		if status.Role == lockstep.Leader && inTerm {
			status.Ready, status.Suspended = false, true
			status.SuspendedFor = cmp.Or(status.SuspendedFor, "its leader is low on disk space, and no member with room has taken over")
		}
	}
	status.Problem = health.Problem()
}

// Serve has a server answer the other members' status calls.
func (r *Reporter) Serve(server *peer.Server) {
	peer.StatusCall.Handle(server, func(ctx context.Context, _ ids.Replica, request peer.StatusRequest) (peer.Status, error) {
		return r.answer(ctx, request), nil
	})
}

// Ask makes a status call to any member, this one included.
func (r *Reporter) Ask(ctx context.Context, member lockstep.MemberID, request peer.StatusRequest) (peer.Status, error) {
	if member == r.Self {
		return r.answer(ctx, request), nil
	}
	status, err := peer.StatusCall.Call(ctx, r.Dial, member, request)
	if err != nil {
		return peer.Status{}, err
	}
	return status, nil
}

func (r *Reporter) answer(ctx context.Context, request peer.StatusRequest) peer.Status {
	s := peer.Status{Page: r.Page, StreamsDamaged: r.StreamsDamaged()}
	if request.Probe {
		s.Health = r.probe(ctx)
	}
	if request.Sessions {
		s.Sessions = r.sumUpSessions()
	}
	s.Fitness, s.WantsLead = r.Fitness(ctx, request)
	s.MemberStatus = r.Status()
	s.Quarantine = nil
	_, s.Lag = r.lag()
	return s
}

// probe goes through Raft's read index, which proves the way to the leader and back.
func (r *Reporter) probe(ctx context.Context) lockstep.Health {
	health := lockstep.Health{Reachable: true}
	_, health.Follows = r.Reads.Position(ctx)
	health.CaughtUp = health.Follows && r.Reads.CatchUp(ctx)
	progress := r.observed().Progress
	health.AppliedPosition, health.StreamHoles = progress.Applied, r.Streams.Incomplete()
	health.Disputed = core.Get(r.Confirmation, (*core.Confirmation).Disputed) || (health.CaughtUp && progress.Dispute.Position != 0)
	return health
}
