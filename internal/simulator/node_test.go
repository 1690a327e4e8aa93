package simulator

import (
	"errors"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	sessionTimeout = 2 * time.Second
	stallTimeout   = 400 * ms
)

var cluster = ids.Cluster{Name: "simulated", Incarnation: 1}

// member is a machine. It outlasts its nodes.
type member struct {
	id   lockstep.MemberID
	disk *disk
	// boot counts the starts of its kernel.
	boot uint64
	// skew is how far its wall clock is ahead.
	skew time.Duration
	// node is nil while the member is down.
	node *node
}

func (m *member) replica() ids.Replica { return ids.Replica(m.id) }

// node is one run of a member's process. It drives the core as consensus.Module does, and each goroutine's turn is an event.
type node struct {
	*member
	world   *world
	peers   []*member
	begun   time.Duration
	stopped bool

	raft  *raft
	view  core.RaftState
	core  *core.Core
	link  *control.Link
	agent *service.ClusteredServiceAgent
	// service is the agent's latest instance.
	service *ledger

	connections []*connection
	reporters   []*reporter
	ballot      confirm.Report

	// Each of these is set while a goroutine is due to run.
	loopDue, alarmDue, agentDue, clockDue, tidyDue bool
	// Each of these is set while a conversation with a peer is under way.
	fetching, handingOver bool

	// stalledUntil keeps the agent from running.
	stalledUntil time.Duration
	// goesWrong has the service make a mistake at its next message, and wentWrong says that it has.
	goesWrong, wentWrong bool
}

// start does nothing if the member is up.
func (w *world) start(m *member) {
	if m.node != nil {
		return
	}
	d := m.disk
	n := &node{member: m, world: w, begun: w.now, link: control.NewLink()}
	m.node = n
	n.peers = slices.DeleteFunc(slices.Clone(w.members), func(other *member) bool { return other == m })

	// From here on this follows consensus.ReadEarlierOutput.
	image, earlier := d.newestImage().position, d.votes
	d.commit = max(d.storedCommit, image)
	n.raft = &raft{node: n, world: w, disk: d, commit: d.commit, announced: d.commit}
	if earlier.Votes.Last <= d.last() {
		d.commit = max(d.commit, earlier.Votes.Last)
	}
	earlier.Votes = earlier.Votes.Between(0, d.last())
	n.judgeDoubt()
	n.logf("starts from the image at %d, with entries through %d; doubt: %q", image, d.last(), d.record.Doubt)

	n.core = core.New(core.Config{
		Cluster: cluster, Storage: d, Random: w.random.Uint64, LogEnd: d.last(),
		Tally:  confirm.Config{Self: m.replica(), Earlier: earlier, Recorded: d.lastRecord(image)},
		Limits: batch.WithDefaults(lockstep.Limits{OutboxSoftBytes: 1 << 10}), AppVersion: 1,
		ElectionTimeout: electionTimeout, SessionTimeout: sessionTimeout, StallTimeout: stallTimeout,
		SnapshotBytes: w.snapshotBytes, MaxLagBytes: 1 << 30,
	})
	n.link.Confirmer = confirmer(n.tally)
	n.agent = newAgent(m.id, d, n.link, func() service.ClusteredService {
		n.service = &ledger{world: w, node: n}
		return n.service
	})
	n.core.SetMembers(w.membership.Votes)
	n.view.Install(image)
	n.raft.follow(d.term, 0)

	n.wakeLoop()
	n.every(heartbeatInterval, n.raft.tick)
	n.every(core.SweepInterval, func() { n.loop(true) })
	n.every(core.ProbeInterval, n.probe)
	n.startPeerCalls()
}

func newAgent(id lockstep.MemberID, d *disk, link *control.Link, factory func() service.ClusteredService) *service.ClusteredServiceAgent {
	return service.NewAgent(service.AgentConfig{Cluster: cluster, Member: id, Factory: factory, Log: d, Images: d, Streams: noStreams{}, Link: link})
}

// judgeDoubt is members.Members.Begin.
func (n *node) judgeDoubt() {
	d := n.disk
	found := members.Found{Note: d.note, Boot: n.boot, Run: d.record.Run, End: d.end()}
	reason, _ := found.JudgeStart(d.record, false)
	d.record = members.Record{Run: d.record.Run + 1, KeepsNote: true, Doubt: reason}
	d.note = &members.AcksNote{Boot: n.boot, Run: d.record.Run, End: d.end()}
	n.raft.inDoubt = reason != "" && !safeguard.Removed(safeguard.Doubt)
}

// probe asks the leader what is committed. That measures the lag, and ends the doubt of a member that has it all.
func (n *node) probe() {
	asked := n.world.now - n.begun
	n.raft.readPosition(func(position lockstep.Position) {
		if n.disk.record.Doubt != "" && n.raft.commit >= position {
			n.logf("is sure again")
			n.disk.record.Doubt, n.raft.inDoubt = "", false
		}
		n.step(func() { n.core.Lag.Probed(asked, n.disk.LastProposal(position)) })
	})
}

// crash ends the process.
func (n *node) crash() {
	n.logf("is down")
	m := n.member
	n.stopped, m.node = true, nil
	for _, c := range n.connections {
		if n.world.chance(0.7) { // otherwise the client hears nothing
			c.toClient(func() { c.client.redial(0) })
		}
	}
}

// close ends the process in good order.
func (n *node) close() {
	n.core.Stop()
	n.carryOut()
	n.disk.votes, n.disk.note.Stopped = copyOf(n.core.Confirmation.Report()), true
	n.crash()
}

func (n *node) logf(format string, args ...any) {
	n.world.logf("member %d "+format, append([]any{n.id}, args...)...)
}

func (n *node) after(delay time.Duration, do func()) { n.world.schedule(n, delay, do) }

// once is after, unless the function is due already.
func (n *node) once(due *bool, delay time.Duration, do func()) {
	if !*due {
		*due = true
		n.after(delay, func() {
			*due = false
			do()
		})
	}
}

func (n *node) every(interval time.Duration, do func()) {
	var tick func()
	tick = func() {
		n.after(interval, tick)
		do()
	}
	n.after(n.world.between(0, interval), tick)
}

// step gives the core an input, and does all that follows from it.
func (n *node) step(input func()) {
	n.core.Observe(core.Observation{Now: n.world.now - n.begun, Raft: n.view, Progress: n.link.Progress(), Released: n.link.Output.Released()})
	input()
	n.core.Advance()
	n.carryOut()
	n.link.Awaited.Store(n.core.NeedsProgress())
}

func (n *node) carryOut() {
	w, out := n.world, n.core.Output()
	for _, notice := range out.Notices {
		if i := slices.IndexFunc(n.connections, func(c *connection) bool { return c.state == notice.Connection }); i >= 0 {
			n.connections[i].notify(notice.Kind)
		}
	}
	for _, p := range out.Proposals {
		if p.Repeated {
			w.occurred[proposalRepeated]++
		}
		n.raft.propose(p.Entry)
	}
	for _, command := range out.Commands {
		n.link.Commands <- command
		n.wakeAgent()
	}
	for _, line := range out.Lines {
		n.logf("says: %s %v", line.Message, line.Attrs)
	}
	if out.ReportChanged {
		n.sendReports()
	}
	if out.ReadClock {
		n.once(&n.clockDue, w.jitter(), n.steerClock)
	}
	if out.ImagesChanged {
		n.once(&n.tidyDue, w.jitter(), n.tidyImages)
	}
	if out.HandOver {
		n.after(w.jitter(), n.handOverIfUnfit)
	}
	if out.Diverged != nil {
		w.checkDivergence(n, out.Diverged)
	}
	if cause := out.Stop; cause != nil {
		n.after(0, func() { n.stop(cause) })
	}
	out.Reset()
}

// stop is for a node whose core has asked for it. An operator starts one that has diverged again, which replays.
func (n *node) stop(cause error) {
	w := n.world
	if !errors.Is(cause, lockstep.ErrDiverged) {
		w.fail(checkRuns, "member %d stops: %v", n.id, cause)
	}
	n.close()
	w.startLater(n.member)
}

func (n *node) wakeLoop() { n.once(&n.loopDue, n.world.jitter(), func() { n.loop(false) }) }

// loop is one wake-up of consensus.Module.Run.
func (n *node) loop(sweep bool) {
	n.step(func() {
		switch {
		case sweep:
			n.core.Sweep(core.Sample{Work: uint64(n.link.Progress().Applied) + n.link.Pulse.Load(), HasPeers: true})
		case len(n.link.Events) > 0:
			n.core.Event(<-n.link.Events)
		}
	})
	n.passSignals()
	if wait, due := n.core.UntilTimer(); due && wait < core.SweepInterval {
		n.once(&n.alarmDue, wait+n.world.jitter(), func() { n.loop(false) })
	}
}

// passSignals wakes the goroutines whose channels have been signalled.
func (n *node) passSignals() {
	if signalled(n.link.Progressed) || len(n.link.Events) > 0 {
		n.wakeLoop()
	}
	for _, c := range n.connections {
		if signalled(c.wake) {
			n.once(&c.writeDue, n.world.jitter(), c.write)
		}
	}
}

func signalled(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (n *node) wakeAgent() { n.once(&n.agentDue, n.world.jitter(), n.runAgent) }

func (n *node) runAgent() {
	w := n.world
	if w.now < n.stalledUntil {
		w.occurred[agentStalled]++
		n.once(&n.agentDue, n.stalledUntil-w.now, n.runAgent)
		return
	}
	work, err := n.agent.DoWork()
	if err != nil {
		w.fail(checkRuns, "the agent of member %d fails: %v", n.id, err)
	}
	if work > 0 {
		n.wakeAgent()
	}
	n.passSignals()
}

// tally is the confirmer of package consensus. It stores this member's votes before they count, and releases output.
func (n *node) tally(input func(*confirm.Tally)) bool {
	confirmation := &n.core.Confirmation
	verdict := confirmation.Update(input)
	if confirmation.Ballot(&n.ballot) {
		n.disk.votes = copyOf(n.ballot)
		verdict = confirmation.Update(func(t *confirm.Tally) { t.Cast(&n.ballot) })
	}
	n.carryOut()
	n.link.Output.Release(verdict.Released)
	n.passSignals()
	return !verdict.Diverged
}

// confirmer gives the agent's digests to a tally.
type confirmer func(input func(*confirm.Tally)) bool

func (c confirmer) Loaded(position lockstep.Position, digest uint64) bool {
	return c(func(t *confirm.Tally) { t.Loaded(position, digest) })
}

func (c confirmer) Recorded(r confirm.Record) bool {
	return c(func(t *confirm.Tally) { t.Recorded(r) })
}

func (c confirmer) Applied(position lockstep.Position, digest uint64) bool {
	return c(func(t *confirm.Tally) { t.Applied(position, digest) })
}
