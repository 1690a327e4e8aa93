package consensus

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
)

// meters are written by whichever goroutine does the work, once for an entry at most.
type meters struct {
	agent  measure.Agent
	fsyncs measure.Histogram

	started time.Time
	// sweptAfter is the time from then to the loop's latest sweep.
	sweptAfter atomic.Int64
	freeBytes  atomic.Int64
}

func (m *Module) startMeters() {
	m.meters.started, m.link.Meter = time.Now(), &m.meters.agent
	m.readiness.within, m.readiness.whole = max(catchUpTime, m.config.Engine.ElectionTimeout), m.meters.started
}

func (m *meters) swept() { m.sweptAfter.Store(int64(time.Since(m.started))) }

// commitTimer times a leader's batches from their first proposal to their first commit.
type commitTimer struct {
	times measure.Histogram

	mu       sync.Mutex
	inFlight [maxUnapplied]timedBatch
}

type timedBatch struct {
	term     ids.Term
	number   uint64
	proposed time.Time
}

func (t *commitTimer) proposed(term ids.Term, number uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inFlight[number%maxUnapplied] = timedBatch{term: term, number: number, proposed: time.Now()}
}

func (t *commitTimer) committed(term ids.Term, number uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if b := &t.inFlight[number%maxUnapplied]; b.term == term && b.number == number && !b.proposed.IsZero() {
		t.times.Since(b.proposed)
		*b = timedBatch{}
	}
}

// Vitals waits neither for the module's loop nor for the service, so it answers when they are stuck.
func (m *Module) Vitals() measure.Vitals {
	status, progress, state, agent := m.Status(), m.link.Progress(), m.view.get(), &m.meters.agent
	_, lag := m.caughtUp()
	v := measure.Vitals{
		MemberStatus: status, Leader: state.leader, Elections: state.elections,
		Members: len(m.roster.Members()), Voters: len(m.roster.Voters()),
		Lag: lag, LagBytes: m.log.Bytes(status.AppliedPosition, status.CommitPosition),
		Messages: agent.Messages.Load(), Sessions: int64(progress.Sessions), Timers: int64(progress.Timers), OutboxBytes: progress.OutboxBytes,
		Connections: m.connections.Load(), Readers: m.readers.Load(),
		Commits: m.view.commits.times.Read(), Fsyncs: m.meters.fsyncs.Read(),
		Hooks: agent.Hooks.Read(), Queries: agent.Queries.Read(), Snapshots: agent.Snapshots.Read(),
		SnapshotFailures: agent.SnapshotFailures.Load(), ImageBytes: m.images.Newest().Bytes,
		SinceImageBytes: m.log.Bytes(status.ImagePosition, status.CommitPosition), LogBytes: m.log.Bytes(0, math.MaxInt64),
		FreeBytes: m.meters.freeBytes.Load(), MinFreeBytes: m.config.MinFreeBytes, LowOnSpace: m.lowOnSpace.Load(),
	}
	if v.FreeBytes == math.MaxInt64 {
		v.FreeBytes = -1
	}
	if m.config.Keys != nil {
		v.CertificateExpires = m.config.Keys.Expires()
	}
	return v
}

// Images lists those that the node keeps, newest first.
func (m *Module) Images() (images []measure.Image) {
	for _, kept := range m.images.List() {
		image := measure.Image{Position: kept.Position, Bytes: kept.Bytes, Digest: kept.Digest}
		if info, err := m.config.Engine.FS.Stat(m.images.Path(kept.Position)); err == nil {
			image.Stored = info.ModTime()
		}
		images = append(images, image)
	}
	return images
}
