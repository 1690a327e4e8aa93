package service

import (
	"io"
	"math"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/servicemetrics"
)

// LogReader is the agent's view of the log.
type LogReader interface {
	// CommitPosition is the last entry that may be read.
	CommitPosition() LogPosition
	// Committed is signalled when the commit position has grown.
	Committed() <-chan struct{}
	// Read returns an entry, valid until the next Read. It returns false for one that a snapshot has
	// replaced; a JoinLog for that snapshot follows.
	Read(position LogPosition) (entry control.Entry, ok bool, err error)
}

// ImageStore keeps the agent's images.
type ImageStore interface {
	// Save stores what write writes, durably, or nothing at all.
	Save(position LogPosition, write func(io.Writer) error) error
	// Open reads an image.
	Open(position LogPosition) (io.ReadCloser, error)
}

// AgentConfig holds an agent's dependencies. It is not for users.
type AgentConfig struct {
	Cluster ids.Cluster
	Member  MemberID
	Factory func() ClusteredService
	Log     LogReader
	Images  ImageStore
	Streams StreamStore
	Link    *control.Link
	// Quarantine lists the calls of hooks to skip.
	Quarantine []lockstep.Poison
	// NoteAppVersion, if set, is told of a version before anything is done under it. An error stops the agent.
	NoteAppVersion func(uint32) error
	// Observer and Metrics, if set, get the service's lines and metrics.
	Observer control.Observer
	Metrics  *servicemetrics.Set
}

// noTermination is a termination position that is never reached.
const noTermination = math.MaxUint64

// ClusteredServiceAgent runs one service. It owns all replicated state, on one goroutine. It is not for users.
type ClusteredServiceAgent struct {
	config         AgentConfig
	serviceAdapter serviceAdapter
	logAdapter     boundedLogAdapter
	proxy          consensusModuleProxy

	// replica is nil until the first JoinLog.
	replica *replica
	joined  bool
	// diverged is set when this replica's output differs from the majority's. No further entry is applied, so that the state can be saved for diagnosis.
	diverged bool
	// wantsSnapshot is set while a snapshot is deferred until all output has been released.
	wantsSnapshot   bool
	publishedConfig *liveconfig.State
	// leading is whether this node led the term being applied. It decides only what the module is told.
	leading     bool
	terminateAt LogPosition
	terminated  bool
	// stored is the last entry whose events were in the stream store when the replica started.
	stored LogPosition
	// query has been taken from the link, and not yet answered.
	query *control.Query
}

// NewAgent returns an agent that waits for a JoinLog.
func NewAgent(config AgentConfig) *ClusteredServiceAgent {
	a := &ClusteredServiceAgent{config: config, proxy: consensusModuleProxy{link: config.Link}, terminateAt: noTermination}
	a.serviceAdapter = serviceAdapter{commands: config.Link.Commands, agent: a}
	a.logAdapter = boundedLogAdapter{log: config.Log, agent: a}
	return a
}

// Run repeats the duty cycle until the agent is terminated or fails.
func (a *ClusteredServiceAgent) Run() error {
	for !a.terminated {
		work, err := a.DoWork()
		if err != nil {
			return err
		}
		if work == 0 && !a.terminated {
			a.idle()
		}
	}
	return nil
}

// DoWork is one duty cycle. It returns how many commands, entries and queries it handled. After an error the
// service's state may be half changed, and the agent must not be used again.
func (a *ClusteredServiceAgent) DoWork() (work int, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = a.panicError(value)
		}
	}()
	if work, err = a.serviceAdapter.Poll(); err != nil {
		return work, err
	}
	if a.joined {
		entries, err := a.logAdapter.Poll()
		work += entries
		if err != nil {
			return work, err
		}
	}
	if work > 0 {
		a.takeWantedSnapshot()
		a.reportProgress(false)
		a.terminateIfReached()
	}
	return work + a.pollQuery(), nil
}

func (a *ClusteredServiceAgent) idle() {
	queries := a.config.Link.Queries
	if a.query != nil {
		queries = nil
	}
	select {
	case a.query = <-queries:
	case a.serviceAdapter.held = <-a.config.Link.Commands:
	case <-a.config.Log.Committed():
	}
}

func (a *ClusteredServiceAgent) applied() LogPosition {
	if a.replica == nil {
		return 0
	}
	return a.replica.position.Entry
}

func (a *ClusteredServiceAgent) onJoinLog(join control.JoinLog) error {
	if a.replica == nil || a.applied() < join.Image {
		a.reportProgress(true)
		if a.replica != nil {
			a.replica.service.OnTerminate()
		}
		a.leading = false
		a.config.Link.Output.Drop()
		if err := a.start(join.Image); err != nil {
			return err
		}
		a.stored = a.config.Streams.Join(a.applied(), a.replica.time, a.replica.streams.heads())
		a.publishConfig()
		a.diverged = !a.config.Link.Confirmer.Loaded(a.applied(), uint64(a.replica.digest))
		a.reportProgress(false)
		a.proxy.ack(control.AckStart, a.applied(), nil)
	}
	a.joined = true
	a.proxy.ack(control.AckJoin, a.applied(), nil)
	return nil
}

func (a *ClusteredServiceAgent) terminateIfReached() {
	if a.applied() >= a.terminateAt && !a.terminated {
		a.terminated, a.joined = true, false
		if a.replica != nil {
			a.replica.service.OnTerminate()
		}
		a.proxy.ack(control.AckTermination, a.applied(), nil)
	}
}

func (a *ClusteredServiceAgent) reportProgress(imaging bool) {
	p := control.Progress{Imaging: imaging}
	if r := a.replica; r != nil {
		p.Applied, p.Term, p.NextBatch = r.position.Entry, r.fence.Term, r.fence.Next
		p.Time, p.Suspended, p.Dispute, p.Digest = r.time, r.suspended, r.dispute, uint64(r.digest)
		p.AppVersion = r.appVersion
		if r.formatted == a.config.Cluster.Incarnation {
			p.History = r.history
		}
		p.Sessions = len(r.sessions.ordered)
		p.Timers, p.OutboxBytes = r.timers.count, r.outboxBytes
		p.Deadline, p.HasTimer = r.nextDeadline()
	}
	a.proxy.progress(p, a.leading && p.HasTimer)
}
