package simulator

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
)

const (
	electionTimeout   = 300 * ms
	heartbeatInterval = 60 * ms
	entriesPerMessage = 32
)

// raft is a small Raft with pre-votes and quorum checks, which treats the core as dragonboat does:
//   - a proposal may be dropped without a word, or be forwarded and appended in a later term;
//   - the core hears late of leaders and of commits, and never of Raft's own entries;
//   - a restart forgets the latest commit position;
//   - a follower that needs trimmed entries is given an image while it runs.
type raft struct {
	node  *node
	world *world
	disk  *disk

	election
	// commit is Raft's own. The core has been told of the entries through announced.
	commit, announced lockstep.Position
	announcing        bool
	// proposals lead from the core to Raft, and leaders back.
	proposals, leaders pipe

	// These are a leader's.
	followers []*follower
	reads     []read
}

// follower is what a leader knows of one.
type follower struct {
	member      *member
	next, match lockstep.Position
	// confirmed is when the latest message that it has answered was sent.
	confirmed time.Duration
}

// read is a question for the commit position, which waits until a majority has confirmed the leader.
type read struct {
	asked    time.Duration
	position lockstep.Position
	answer   func(lockstep.Position)
}

// replicate is a leader's message. Without entries it is a heartbeat.
type replicate struct {
	from     *member
	term     lockstep.Term
	sent     time.Duration
	previous members.Point
	entries  []entry
	commit   lockstep.Position
	// image, if its position is not 0, stands for the entries, which then start at position 1.
	image storedImage
}

func (r *raft) tick() {
	switch now := r.world.now; {
	case r.role != leading:
		if now >= r.campaignAt {
			r.campaign(preCandidate, false)
		}
	case !r.isConfirmedSince(now - electionTimeout):
		r.follow(r.disk.term, 0)
	default:
		r.broadcast()
	}
}

func (r *raft) isConfirmedSince(t time.Duration) bool {
	count := 1
	for _, f := range r.followers {
		if f.confirmed >= t {
			count++
		}
	}
	return count >= r.world.majority()
}

// propose takes an entry from the core.
func (r *raft) propose(data []byte) {
	w := r.world
	data = slices.Clone(data)
	delay := r.proposals.delay(w, w.jitter())
	switch {
	case w.chance(w.faults.proposalLoss):
		w.occurred[proposalDropped]++
		return
	case w.chance(w.faults.proposalDelay):
		w.occurred[proposalDelayed]++
		delay += w.between(0, 3*electionTimeout)
	}
	r.node.after(delay, func() { r.onProposal(data) })
}

func (r *raft) onProposal(data []byte) {
	switch {
	case r.role == leading && r.world.now >= r.transferUntil:
		if term, _, _ := batch.Peek(data); term < r.disk.term {
			r.world.occurred[proposalInLaterTerm]++
		}
		r.appendOwn(data)
	case r.role == following && r.leader != 0:
		r.node.send(r.world.member(r.leader), func(peer *node) { peer.raft.onProposal(data) })
	}
}

func (r *raft) appendOwn(data []byte) {
	d := r.disk
	r.store(d.last(), entry{control.Entry{Term: d.term, Data: data}, d.at(d.last()).end + int64(len(data))})
	r.broadcast()
}

// store writes entries after a position, in place of any that are there.
func (r *raft) store(after lockstep.Position, entries ...entry) {
	d := r.disk
	if after < d.last() {
		r.world.occurred[tailOverwritten]++
		r.node.logf("loses its entries after %d", after)
		d.truncate(after)
	}
	d.entries, d.storedCommit = append(d.entries, entries...), r.commit
	d.note.End = d.end()
}

func (r *raft) broadcast() {
	for _, f := range r.followers {
		r.replicateTo(f)
	}
}

func (r *raft) replicateTo(f *follower) {
	d := r.disk
	m := replicate{from: r.node.member, term: d.term, sent: r.world.now, commit: r.commit}
	previous := f.next - 1
	last := min(previous+entriesPerMessage, d.last())
	if previous < d.trimmed {
		m.image = d.newestImage()
		previous, last = 0, m.image.position
	}
	m.previous, m.entries, f.next = members.Point{Term: d.at(previous).Term, Position: previous}, d.entries[previous:last], last+1
	r.node.send(f.member, func(peer *node) { peer.raft.onReplicate(m) })
}

func (r *raft) onReplicate(m replicate) {
	d := r.disk
	if r.isStale(m.from, m.term) || !r.mayFollow(m.term) {
		return
	}
	r.follow(m.term, m.from.id)
	match, accepted := r.commit, d.has(m.previous.Position, m.previous.Term)
	if accepted {
		match = m.previous.Position + lockstep.Position(len(m.entries))
		r.accept(m)
		r.commitThrough(min(m.commit, match))
	}
	r.node.send(m.from, func(peer *node) { peer.raft.onAck(r.node.member, m, match, accepted) })
}

func (r *raft) accept(m replicate) {
	d := r.disk
	for i, e := range m.entries {
		position := m.previous.Position + lockstep.Position(i) + 1
		if d.has(position, e.Term) {
			continue
		}
		if position <= r.commit {
			r.world.fail(checkAgreement, "member %d is told to replace its committed entry %d", r.node.id, position)
			return
		}
		r.store(position-1, m.entries[i:]...)
		if m.image.position != 0 {
			r.install(m.image)
		}
		return
	}
}

func (r *raft) install(image storedImage) {
	d := r.disk
	r.world.occurred[imageInstalled]++
	r.node.logf("is given the image at %d", image.position)
	d.addImage(image)
	r.commitThrough(image.position)
	d.trimmed, d.commit, r.announced = image.position, image.position, image.position
	r.node.view.Install(image.position)
	r.node.wakeLoop()
}

// onAck takes a follower's last matching position or, if it has refused the message, its commit position.
func (r *raft) onAck(from *member, m replicate, match lockstep.Position, accepted bool) {
	if r.role != leading || m.term != r.disk.term {
		return
	}
	f := r.follower(from)
	f.confirmed, f.match = max(f.confirmed, m.sent), max(f.match, match)
	if !accepted {
		f.next = f.match + 1
	}
	matches := []lockstep.Position{r.disk.last()}
	for _, other := range r.followers {
		matches = append(matches, other.match)
	}
	slices.Sort(matches)
	if agreed := matches[len(matches)-r.world.majority()]; agreed > r.commit && r.disk.at(agreed).Term == r.disk.term {
		r.commitThrough(agreed)
		r.broadcast()
	} else if f.next <= r.disk.last() {
		r.replicateTo(f)
	}
	for len(r.reads) > 0 && r.isConfirmedSince(r.reads[0].asked) {
		r.reads[0].answer(r.reads[0].position)
		r.reads = r.reads[1:]
	}
	r.continueTransfer(f)
}

func (r *raft) follower(m *member) *follower {
	return r.followers[slices.IndexFunc(r.followers, func(f *follower) bool { return f.member == m })]
}

func (r *raft) commitThrough(position lockstep.Position) {
	w := r.world
	for r.commit < position {
		r.commit++
		e := r.disk.at(r.commit)
		r.disk.history.Add(members.Point{Term: e.Term, Position: r.commit})
		w.checkCommitted(r.node, r.commit, e)
	}
	if r.announced < r.commit {
		r.node.once(&r.announcing, w.raftDelay(commitLate), r.announceCommits)
	}
}

// announceCommits is the engine's state machine.
func (r *raft) announceCommits() {
	n := r.node
	for r.announced < r.commit {
		r.announced++
		if term, number, isBatch := batch.Peek(r.disk.at(r.announced).Data); isBatch {
			r.disk.commit = max(r.disk.commit, r.announced)
			n.view.Commit(term, number)
		}
	}
	n.wakeAgent()
	if n.link.Awaited.Load() {
		n.wakeLoop()
	}
}

// readPosition is Raft's ReadIndex. It may never answer.
func (r *raft) readPosition(answer func(lockstep.Position)) {
	n := r.node
	switch r.leader {
	case 0:
	case n.id:
		r.onRead(answer)
	default:
		n.send(r.world.member(r.leader), func(leader *node) {
			leader.raft.onRead(func(position lockstep.Position) { respond(leader, n, func() { answer(position) }) })
		})
	}
}

func (r *raft) onRead(answer func(lockstep.Position)) {
	if r.role == leading && r.disk.at(r.commit).Term == r.disk.term {
		r.reads = append(r.reads, read{asked: r.world.now, position: r.commit, answer: answer})
	}
}
