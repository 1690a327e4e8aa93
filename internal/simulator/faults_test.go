package simulator

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// occurrence is an effect of a fault, or a rare path that the runs must reach.
type occurrence int

const (
	crashed occurrence = iota
	stoppedCleanly
	powerCut
	committedTailLost
	voteHeld
	messageCut
	messageLost
	proposalDropped
	proposalDelayed
	proposalInLaterTerm
	proposalRepeated
	tailOverwritten
	commitLate
	leaderLate
	reportLost
	reportDelayed
	replicaOutvoted
	clockStepped
	agentStalled
	handedOver
	suspended
	imageCopied
	copyFailed
	imageInstalled
	imageLoaded
	straggled
	sessionResumed
	sessionDisconnected
	sessionForgotten
	closedByService
	timerFired
	occurrences // their number
)

type route struct{ from, to lockstep.MemberID }

// faults is what is wrong at the moment. Any number may overlap, within what Lockstep promises to survive: one disk at a
// time is harmed, and one member in a run has a wrong service, and one a wrong clock.
type faults struct {
	// cuts counts the partitions that cut each route.
	cuts map[route]int
	// These are probabilities.
	messageLoss, proposalLoss, proposalDelay, reportLoss, reportDelay, raftLateness float64

	wrongService, wrongClock *member
	harmed                   *member
	healed                   bool
}

var allFaults = []struct {
	name   string
	inject func(*world)
}{
	{"crash", (*world).crashSome},
	{"stop", (*world).stopOne},
	{"power cut", (*world).cutPower},
	{"harmed disk", (*world).harmDisk},
	{"partition", (*world).partition},
	{"lossy network", func(w *world) { w.forAWhile(&w.faults.messageLoss, 0.2) }},
	{"dropped proposals", func(w *world) { w.forAWhile(&w.faults.proposalLoss, 0.2) }},
	{"delayed proposals", func(w *world) { w.forAWhile(&w.faults.proposalDelay, 0.5) }},
	{"late word from Raft", func(w *world) { w.forAWhile(&w.faults.raftLateness, 0.3) }},
	{"lost reports", func(w *world) { w.forAWhile(&w.faults.reportLoss, 0.6) }},
	{"delayed reports", func(w *world) { w.forAWhile(&w.faults.reportDelay, 0.1) }},
	{"wrong replica", (*world).goWrong},
	{"clock step", (*world).stepClock},
	{"stalled agent", (*world).stallAgent},
	{"handover", (*world).handOver},
	{"suspension", (*world).suspend},
	{"snapshot", func(w *world) { w.request(schema.ActionSnapshot) }},
	{"rate limit", (*world).limitRate},
	{"closed session", (*world).closeSession},
	{"stragglers", (*world).straggle},
	{"absent client", (*world).goAway},
}

// beginFaults chooses some kinds for the run. With all of them at once, the rarer ones would seldom meet a working cluster.
func (w *world) beginFaults() {
	w.faults = faults{cuts: map[route]int{}, wrongService: pick(w, w.members), wrongClock: pick(w, w.members)}
	kinds := w.random.Perm(len(allFaults))[:2+w.random.IntN(8)]
	pause := pick(w, []time.Duration{300 * ms, 800 * ms})
	var next func()
	next = func() {
		fault := allFaults[pick(w, kinds)]
		w.logf("fault: %s", fault.name)
		fault.inject(w)
		w.unlessHealed(w.between(0, pause), next)
	}
	w.after(w.between(0, time.Second), next)
}

func (w *world) heal() {
	w.logf("all faults are healed")
	w.faults = faults{healed: true}
	for _, m := range w.members {
		w.start(m)
		m.skew, m.node.goesWrong = 0, false
	}
}

func (w *world) unlessHealed(delay time.Duration, do func()) {
	w.after(delay, func() {
		if !w.faults.healed {
			do()
		}
	})
}

// aWhile is how long a fault lasts.
func (w *world) aWhile() time.Duration { return w.between(10*ms, 1500*ms) }

func (w *world) forAWhile(probability *float64, value float64) {
	*probability = value
	w.after(w.aWhile(), func() { *probability = 0 })
}

// raftDelay is how long Raft takes to tell the core something.
func (w *world) raftDelay(late occurrence) time.Duration {
	if !w.chance(w.faults.raftLateness) {
		return w.jitter()
	}
	w.occurred[late]++
	return w.between(0, 2*electionTimeout)
}

// leader returns the node that leads the latest term, or nil.
func (w *world) leader() (leader *node) {
	for _, m := range w.members {
		if n := m.node; n != nil && n.raft.role == leading && (leader == nil || n.disk.term > leader.disk.term) {
			leader = n
		}
	}
	return leader
}

// victims returns all members in a random order. Half of the time the leader is first.
func (w *world) victims() []*member {
	victims := slices.Clone(w.members)
	w.random.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
	if leader := w.leader(); leader != nil && w.chance(0.5) {
		i := slices.Index(victims, leader.member)
		victims[0], victims[i] = victims[i], victims[0]
	}
	return victims
}

// someVictims returns one member, or less often any number.
func (w *world) someVictims() []*member {
	if w.chance(0.7) {
		return w.victims()[:1]
	}
	return w.victims()[:1+w.random.IntN(len(w.members))]
}

func (w *world) startLater(m *member) { w.after(w.aWhile(), func() { w.start(m) }) }

func (w *world) crash(m *member) {
	if m.node != nil {
		w.occurred[crashed]++
		m.node.crash()
		w.startLater(m)
	}
}

func (w *world) crashSome() {
	for _, m := range w.someVictims() {
		w.crash(m)
	}
}

func (w *world) stopOne() {
	if m := w.victims()[0]; m.node != nil {
		w.occurred[stoppedCleanly]++
		m.node.close()
		w.startLater(m)
	}
}

// cutPower puts members in doubt. It may take their votes, which are not synced.
func (w *world) cutPower() {
	for _, m := range w.someVictims() {
		if m.node == nil {
			continue
		}
		w.occurred[powerCut]++
		w.crash(m)
		m.boot++
		if w.chance(0.5) {
			m.disk.votes = confirm.Report{}
		}
	}
}

// harmDisk lets a minority fall behind, crashes the others, and takes the end of the log from one of those. That one and
// the minority are a majority which lacks committed entries.
//
// No leader outlives the harm. One that did would hold the member's acks against it, and the member would have to be replaced.
func (w *world) harmDisk() {
	victims := w.victims()
	majority, lag := victims[:w.majority()], w.between(50*ms, 400*ms)
	w.cut(victims[w.majority():], majority, true, lag)
	w.unlessHealed(lag, func() {
		if last := w.faults.harmed; last != nil && (last.node == nil || last.disk.record.Doubt != "") {
			return
		}
		for _, m := range w.members {
			if slices.Contains(majority, m) || (m.node != nil && m.node.raft.role == leading) {
				w.crash(m)
			}
		}
		w.loseTail(pick(w, majority))
	})
}

// loseTail spares the entries that an image covers: a member whose log ends before its image refuses to start.
func (w *world) loseTail(m *member) {
	d := m.disk
	last := max(d.last()-min(d.last(), 1+lockstep.Position(w.random.IntN(12))), d.newestImage().position)
	if last == d.last() {
		return
	}
	w.logf("member %d loses its entries %d to %d", m.id, last+1, d.last())
	if last < d.commit {
		w.occurred[committedTailLost]++
	}
	w.faults.harmed = m
	d.truncate(last)
	// Terms and votes are in the log too. The vote in the term of the last entry came before that entry, and stays cast.
	d.term, d.vote, d.storedCommit, d.history = d.at(last).Term, m.id, min(d.storedCommit, last), members.History{}
}

func (w *world) partition() {
	victims, size := w.victims(), 1+w.random.IntN(len(w.members)/2)
	some, others := victims[:size], victims[size:]
	if w.chance(0.2) {
		others = others[1:] // one member still reaches both sides
	}
	if w.chance(0.5) {
		some, others = others, some
	}
	w.cut(some, others, w.chance(0.7), w.aWhile())
}

func (w *world) cut(from, to []*member, bothWays bool, duration time.Duration) {
	change := func(by int) {
		for _, a := range from {
			for _, b := range to {
				w.faults.cuts[route{a.id, b.id}] += by
				if bothWays {
					w.faults.cuts[route{b.id, a.id}] += by
				}
			}
		}
	}
	change(1)
	w.unlessHealed(duration, func() { change(-1) })
}

func (w *world) goWrong() {
	if n := w.faults.wrongService.node; n != nil {
		n.goesWrong = true
	}
}

func (w *world) stepClock() {
	w.occurred[clockStepped]++
	w.faults.wrongClock.skew = pick(w, []time.Duration{-time.Hour, -2 * time.Second, 50 * ms, 2 * time.Second, time.Hour})
}

func (w *world) stallAgent() {
	if n := w.victims()[0].node; n != nil {
		n.stalledUntil = w.now + w.aWhile()
	}
}

func (w *world) handOver() {
	if n := w.leader(); n != nil {
		n.handOver(pick(w, n.peers))
	}
}

// request is an operator's, who does not wait for the outcome.
func (w *world) request(action schema.Action) { w.submit(batch.ClusterActionRequest{Action: action}) }

func (w *world) submit(request batch.ClusterActionRequest) {
	if n := w.leader(); n != nil {
		n.step(func() { _, _ = n.core.Request(n.view.Term, request) })
	}
}

// limitRate sets one that may outlast the faults, and so leaves room to serve everyone.
func (w *world) limitRate() {
	if n := w.leader(); n != nil {
		config, _ := n.link.Config()
		change := &batch.ConfigChange{Since: config.Decided, Name: "lockstep.principal_messages_per_second", Text: pick(w, []string{"20", "60", "unlimited"})}
		binary.LittleEndian.PutUint64(change.ID[:], w.random.Uint64())
		w.submit(batch.ClusterActionRequest{Action: schema.ActionConfigure, Change: change})
	}
}

func (w *world) closeSession() {
	if id := pick(w, w.clients).told.session; id != 0 {
		request := lockstep.CloseRequest{ID: id, Discard: w.chance(0.3)}
		w.submit(batch.ClusterActionRequest{Action: schema.ActionCloseSessions, Close: &batch.SessionClose{CloseRequest: request}})
	}
}

func (w *world) suspend() {
	w.request(schema.ActionSuspend)
	w.after(w.aWhile(), w.resumeIfSuspended)
}

// resumeIfSuspended leaves a cluster alone that has suspended itself over a dispute, since no run should have one.
func (w *world) resumeIfSuspended() {
	if n := w.leader(); n != nil && n.link.Progress().Suspended && n.link.Progress().Dispute == (batch.Check{}) {
		w.occurred[suspended]++
		w.request(schema.ActionResume)
	}
}

// straggle has a client resume its session while messages still trickle in on its old connection.
func (w *world) straggle() {
	c := pick(w, w.clients)
	if !c.connected {
		return
	}
	w.occurred[straggled]++
	old := c.connection
	for range maxUnapplied {
		old.up.delay(w, time.Duration(old.up)-w.now+w.latency())
		c.queueMessage()
		c.flush()
	}
	c.redial(old.node.id)
}

// goAway silences a client, perhaps until its session has expired.
func (w *world) goAway() {
	if c := pick(w, w.clients); c.connected {
		c.awayUntil = w.now + w.between(time.Second/2, sessionTimeout+time.Second)
		c.redial(0)
	}
}
