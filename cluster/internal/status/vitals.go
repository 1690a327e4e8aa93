package status

import (
	"math"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/housekeeping"
	"github.com/lockstep-rsm/lockstep/consensus/members/gossip"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// Gauges is a running node as its monitor and its gossip see it: the status, and all that is measured.
type Gauges struct {
	Reporter *Reporter
	Counters *measure.Counters
	Contacts *Contacts
	Commits  func() measure.Times
	Disk     *housekeeping.Disk
	// FS holds the images. Keys is nil without TLS.
	FS       vfs.FS
	Keys     *pki.Keys
	IsLive   func() bool
	Stopping <-chan struct{}

	mu sync.Mutex
	// survey is the one that is under way, or nil.
	survey *survey
}

// Status describes this member.
func (g *Gauges) Status() lockstep.MemberStatus { return g.Reporter.Status() }

// Live reports whether the node is running, and not hung.
func (g *Gauges) Live() bool { return g.IsLive() }

// Done is closed once the node is stopping.
func (g *Gauges) Done() <-chan struct{} { return g.Stopping }

// Vitals is all that the node measures.
func (g *Gauges) Vitals() measure.Vitals {
	r, c := g.Reporter, g.Counters
	status, o := r.Status(), r.observed()
	_, lag := r.lag()
	v := measure.Vitals{
		MemberStatus: status, Elections: o.Raft.Elections,
		Members: len(r.Roster.Members()), Voters: len(r.Roster.Voters()),
		Lag: lag, LagBytes: r.Log.Bytes(status.AppliedPosition, status.CommitPosition),
		Messages: c.Agent.Messages.Load(), Sessions: int64(o.Progress.Sessions), Timers: int64(o.Progress.Timers), OutboxBytes: o.Progress.OutboxBytes,
		Connections: c.Connections.Load(), Readers: c.Readers.Load(),
		Commits: g.Commits(), Fsyncs: c.Fsyncs.Read(),
		Hooks: c.Agent.Hooks.Read(), Queries: c.Agent.Queries.Read(), Snapshots: c.Agent.Snapshots.Read(),
		SnapshotFailures: c.Agent.SnapshotFailures.Load(), ImageBytes: r.Images.Newest().Bytes,
		SinceImageBytes: r.Log.Bytes(status.ImagePosition, status.CommitPosition), LogBytes: r.Log.Bytes(0, math.MaxInt64),
		FreeBytes: g.Disk.FreeBytes(), MinFreeBytes: g.Disk.MinFreeBytes, LowOnSpace: g.Disk.Low(),
	}
	if g.Keys != nil {
		v.CertificateExpires = g.Keys.Expires()
	}
	return v
}

// Images lists those that the node keeps, newest first.
func (g *Gauges) Images() (images []measure.Image) {
	store := g.Reporter.Images
	for _, kept := range store.List() {
		image := measure.Image{Position: kept.Position, Bytes: kept.Bytes, Digest: kept.Digest}
		if info, err := g.FS.Stat(store.Path(kept.Position)); err == nil {
			image.Stored = info.ModTime()
		}
		images = append(images, image)
	}
	return images
}

// Condition is what gossip tells the other members.
func (g *Gauges) Condition() gossip.Condition {
	r := g.Reporter
	o := r.observed()
	caughtUp, _ := r.lag()
	return gossip.Condition{
		Term: o.Raft.Term, Leader: o.Raft.Leader, Ready: o.InTerm(), History: o.Progress.History.Incarnation,
		Serving: r.Serving() && caughtUp && !core.Get(r.Lag, (*core.Lag).TooHigh),
		Load:    g.Counters.Readers.Load() + g.Counters.SessionConnections.Load(),
	}
}
