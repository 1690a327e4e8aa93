package consensus

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// Config is what a module is made of. None of its functions but KeepEvidence and ReleaseEvents may block.
type Config struct {
	Core core.Config
	Raft Raft
	// View is the observer that Raft was started with.
	View *RaftView
	// Link leads to the agent.
	Link *control.Link
	// Stop ends the module's context, with the reason for which the node must stop.
	Stop context.CancelCauseFunc
	// Votes keeps this member's latest votes on its output. The module closes it.
	Votes *disk.Note
	// ReleaseEvents lets out what the service has published through an entry.
	ReleaseEvents func(lockstep.Position)
	// KeepEvidence is called on the agent's goroutine, if this replica has diverged, to store its state.
	KeepEvidence func(write func(io.Writer) error)
	// ImageBytesWritten grows while the service writes an image.
	ImageBytesWritten func() uint64
	// Disks says how far the writes to each have got.
	Disks func() core.Disks
	// ClientAddresses gives those of all members.
	ClientAddresses func() []string
	Logger          *slog.Logger
}

// Raft is what the message path needs of the engine.
type Raft interface {
	// Propose copies the entry, and does not wait.
	Propose(entry []byte)
	// Report copies a confirm.Report for the other members, and does not wait.
	Report(encoded []byte)
	HasPeers() bool
	// SetFit says whether this member is well enough to lead.
	SetFit(bool)
}

// Signals pass the core's wishes on to the parts of the node that may block. Each has one reader.
type Signals struct{ ReadClock, ImagesChanged, HandOver chan struct{} }

// Module runs one member's core.
type Module struct {
	Signals Signals

	config    Config
	ctx       context.Context
	begun     time.Time
	lines     *logQueue
	confirmer *confirmer
	reporter  reporter
	started   chan struct{}
	// window is the core's latest Output.Window, for the connections' writers.
	window   atomic.Uint64
	diverged atomic.Pointer[lockstep.Divergence]
	// stalled and lagging are copied from the core whenever the loop wakes, and at each read.
	stalled, lagging atomic.Bool
	// movedAt is the time from begun to the loop's latest sweep, less the time that the log had hung by then.
	movedAt atomic.Int64

	mu          sync.Mutex
	core        *core.Core
	connections map[*core.Connection]*connection
	waiters     map[*waiter]bool
	// unsent are the commands that the agent's queue had no room for.
	unsent []control.Command
}

// New returns a module that lasts until the context ends. Call SetMembers, then Run, and in any case Close.
func New(ctx context.Context, c Config) *Module {
	m := &Module{
		Signals: Signals{ReadClock: make(chan struct{}, 1), ImagesChanged: make(chan struct{}, 1), HandOver: make(chan struct{}, 1)},
		config:  c, ctx: ctx, begun: time.Now(), lines: startLogQueue(c.Logger), started: make(chan struct{}), core: core.New(c.Core),
		connections: map[*core.Connection]*connection{}, waiters: map[*waiter]bool{},
	}
	m.confirmer = &confirmer{module: m, note: c.Votes}
	c.Link.Confirmer, c.View.confirmer = m.confirmer, m.confirmer
	return m
}

// step gives the core an input, and does all that follows from it.
func (m *Module) step(input func(*core.Core)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stepLocked(input)
}

func (m *Module) stepLocked(input func(*core.Core)) {
	// Set before the look at Raft and the agent, so that whatever they do after that wakes the loop.
	m.config.Link.Awaited.Store(true)
	m.observe()
	input(m.core)
	m.core.Advance()
	m.carryOut()
	m.config.Link.Awaited.Store(m.core.NeedsProgress() || len(m.waiters) > 0)
}

// read is step for a function that gives the sequencer nothing to do.
func (m *Module) read(read func(*core.Core)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.observe()
	read(m.core)
	m.carryOut()
	m.publishHealth()
}

// locked is less than a step or a read: it is for the confirmer's inputs, which need no observation. So the agent's
// goroutine never makes a batch. A release wakes the loop for that.
func (m *Module) locked(do func(*core.Core)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do(m.core)
	m.carryOut()
}

func (m *Module) publishHealth() {
	m.stalled.Store(m.core.Confirmation.Stall().Position != 0)
	m.lagging.Store(m.core.Lag.TooHigh())
	m.config.Raft.SetFit(m.core.Health.Obstacle() == core.NoObstacle)
}

func (m *Module) observe() {
	if m.ctx.Err() != nil {
		m.core.Stop()
	}
	link := m.config.Link
	m.core.Observe(core.Observation{Now: time.Since(m.begun), Raft: m.config.View.State(), Progress: link.Progress(), Released: link.Output.Released()})
}

// carryOut does what the core's output says, without waiting for anything.
func (m *Module) carryOut() {
	out := m.core.Output()
	if out.Window != 0 {
		m.window.Store(out.Window)
	}
	for _, notice := range out.Notices {
		if c := m.connections[notice.Connection]; c != nil {
			c.notify(notice.Kind)
		}
	}
	for _, p := range out.Proposals {
		if !p.Repeated {
			m.config.View.commits.proposed(p.Term, p.Number)
		}
		m.config.Raft.Propose(p.Entry)
	}
	m.sendCommands(out.Commands)
	m.lines.add(out.Lines)
	if out.Diverged != nil {
		m.diverged.Store(out.Diverged)
		signal(m.config.View.changed) // for those who wait
	}
	if out.ReportChanged {
		m.reporter.due.Store(true)
	}
	signalIf(out.ReadClock, m.Signals.ReadClock)
	signalIf(out.ImagesChanged, m.Signals.ImagesChanged)
	signalIf(out.HandOver, m.Signals.HandOver)
	if out.Started {
		close(m.started)
	}
	if out.Stop != nil {
		m.config.Stop(out.Stop)
	}
	out.Reset()
}

// sendCommands never waits for the agent. What does not fit is sent on a later step.
func (m *Module) sendCommands(commands []control.Command) {
	m.unsent = append(m.unsent, commands...)
	for len(m.unsent) > 0 && m.ctx.Err() == nil {
		select {
		case m.config.Link.Commands <- m.unsent[0]:
			m.unsent = m.unsent[1:]
		default:
			return
		}
	}
}

// Close tells the agent to stop, and returns the failure that has ended the module's context, if any. Call it once that
// context has ended, Run has returned, and no peer's call is being served.
func (m *Module) Close() error {
	err := m.confirmer.close()
	m.lines.close()
	// Commands that are still queued no longer matter, and must not keep these out.
	commands := m.config.Link.Commands
	for len(commands) > 0 {
		select {
		case <-commands:
		default:
		}
	}
	diverged := m.diverged.Load()
	if diverged != nil && !diverged.Replay {
		commands <- control.KeepEvidence{Save: m.config.KeepEvidence}
	}
	commands <- control.TerminationPosition{}
	if diverged != nil {
		return errors.Join(diverged, err)
	}
	if cause := context.Cause(m.ctx); !errors.Is(cause, core.ErrStopped) {
		return errors.Join(cause, err)
	}
	return err
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func signalIf(condition bool, c chan<- struct{}) {
	if condition {
		signal(c)
	}
}
