package simulator

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/clock"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/image"
)

// These are as in packages consensus, timesync, housekeeping and handover.
const (
	leaderPace      = 2 * ms
	followerPace    = 50 * ms
	reportKeepalive = 500 * ms
	readingInterval = 250 * ms
	tidyInterval    = 200 * ms
	imagePoll       = 10 * ms
	keptImages      = 2
	patience        = 100 * ms
)

func (n *node) startPeerCalls() {
	for _, m := range n.peers {
		n.reporters = append(n.reporters, &reporter{to: m})
	}
	n.every(reportKeepalive, n.sendReports)
	n.every(readingInterval, n.readClocks)
	n.every(tidyInterval, n.tidyImages)
}

// respond sends an answer, which is void if the node that has asked has restarted since.
func respond(from, to *node, receive func()) {
	if !to.stopped {
		from.send(to.member, func(*node) { receive() })
	}
}

// await looks at the core until a condition holds, or until the time is up.
func (n *node) await(limit time.Duration, holds func() bool, then func(held bool)) {
	const poll = 5 * ms
	held := false
	n.step(func() { held = holds() })
	if held || limit <= 0 {
		then(held)
		return
	}
	n.after(poll, func() { n.await(limit-poll, holds, then) })
}

// ask has a peer answer a question. If no answer comes in time, then is given the zero value.
func ask[T any](n *node, to *member, serve func(peer *node, answer func(T)), then func(T)) {
	done := false
	finish := func(value T) {
		if !done {
			done = true
			then(value)
		}
	}
	n.send(to, func(peer *node) { serve(peer, func(value T) { respond(peer, n, func() { finish(value) }) }) })
	n.after(patience+electionTimeout, func() { finish(*new(T)) })
}

// reporter sends this member's votes to one peer.
type reporter struct {
	to     *member
	pipe   pipe
	due    bool
	sentAt time.Duration
}

func (n *node) sendReports() {
	w := n.world
	for _, r := range n.reporters {
		pace := followerPace
		switch n.view.Leader {
		case r.to.id:
			pace = 0
		case n.id:
			pace = leaderPace
		}
		n.once(&r.due, max(r.sentAt+pace-w.now, 0), func() { n.sendReport(r) })
	}
}

func (n *node) sendReport(r *reporter) {
	w, report := n.world, copyOf(n.core.Confirmation.Report())
	r.sentAt = w.now
	delay := w.latency()
	switch {
	case w.chance(w.faults.reportLoss):
		w.occurred[reportLost]++
		return
	case w.chance(w.faults.reportDelay):
		w.occurred[reportDelayed]++
		delay += w.between(0, 500*ms)
	}
	n.sendAfter(r.pipe.delay(w, delay), r.to, func(peer *node) {
		peer.tally(func(t *confirm.Tally) { t.Hear(n.replica(), report) })
	})
}

func (n *node) readClock() clock.Reading {
	return n.core.Clock.Read(epoch+int64(n.world.now+n.skew), 0)
}

func (n *node) steerClock() {
	n.step(func() { n.core.Clock.Steer(n.readClock(), n.core.Clock.Instant()) })
}

// readClocks also stands in for the handshake, from which a member in doubt learns its peers' terms.
func (n *node) readClocks() {
	n.steerClock()
	asked := n.core.Clock.Instant()
	for _, m := range n.peers {
		n.send(m, func(peer *node) {
			var reading clock.Reading
			peer.step(func() { reading = peer.readClock() })
			term := peer.disk.term
			respond(peer, n, func() {
				n.raft.rules.Met(m.replica(), term)
				n.step(func() { n.core.Clock.Hear(m.id, reading, asked) })
			})
		})
	}
}

// tidyImages fetches the image that is wanted, and removes the images and the entries that are no longer needed.
func (n *node) tidyImages() {
	d := n.disk
	if want := n.core.Snapshots.Wanted(); want.Taker != 0 && !n.fetching {
		n.fetching = true
		n.fetch(want, n.world.now+stallTimeout)
	}
	if len(d.images) >= keptImages {
		oldest := d.images[len(d.images)-keptImages].position
		d.images = slices.DeleteFunc(d.images, func(i storedImage) bool { return i.position < oldest && !n.core.Snapshots.InUse(i.position) })
		d.trimmed = max(d.trimmed, min(oldest, n.link.Progress().Applied))
	}
}

// imageAnswer is a taker's. The zero value is a refusal.
type imageAnswer struct {
	image          storedImage
	ready, pending bool
}

func (n *node) describeImage(position lockstep.Position) (a imageAnswer) {
	if !n.core.Confirmation.Verdict().Diverged {
		a.image, a.ready = n.disk.image(position)
		a.pending = n.link.Progress().Applied < position
	}
	return a
}

func (n *node) fetch(want core.WantedImage, deadline time.Duration) {
	w, snapshots := n.world, &n.core.Snapshots
	finish := func(err error) {
		n.fetching = false
		n.step(func() { snapshots.Fetched(want.Position, err) })
	}
	if n.disk.newestImage().position >= want.Position {
		finish(nil)
		return
	}
	describe := func(peer *node, answer func(imageAnswer)) { answer(peer.describeImage(want.Position)) }
	ask(n, w.member(want.Taker), describe, func(a imageAnswer) {
		goOn := false
		n.step(func() {
			goOn = snapshots.TakerReported(want.Position, core.TakerReport{Begun: a.ready, Finished: a.ready})
		})
		switch {
		case goOn && a.ready:
			finish(n.keepCopy(a.image, want.Digest))
		case goOn && a.pending && w.now < deadline:
			n.after(imagePoll, func() { n.fetch(want, deadline) })
		default:
			w.occurred[copyFailed]++
			finish(errors.New("it has no image, or is too slow"))
		}
	})
}

func (n *node) keepCopy(copied storedImage, digest uint64) error {
	r, err := image.NewReader(bytes.NewReader(copied.bytes))
	if err != nil {
		return err
	}
	if r.Header.Digest != digest {
		return errors.New("its output differs from this replica's")
	}
	n.world.occurred[imageCopied]++
	n.disk.addImage(copied)
	return nil
}

func (n *node) handOverIfUnfit() {
	reason := n.core.Handover.Reason()
	switch {
	case len(reason.Among) > 0:
		n.handOver(n.world.member(pick(n.world, reason.Among)))
	case reason.Text != "":
		n.handOver(pick(n.world, n.peers))
	}
}

// handOver is one attempt, in the steps of package handover.
func (n *node) handOver(to *member) {
	h, term := &n.core.Handover, n.view.Term
	if n.handingOver || n.view.Leader != n.id {
		return
	}
	n.handingOver = true
	finish := func() {
		n.handingOver = false
		n.step(func() {
			h.SetSuccessor(0)
			h.SetDraining(term, false)
		})
	}
	transfer := func() {
		n.logf("hands over to member %d", to.id)
		n.step(func() { h.SetSuccessor(to.id) })
		n.raft.transfer(to)
		n.await(2*electionTimeout, func() bool { return n.view.Leader == to.id }, func(elected bool) {
			if elected {
				n.world.occurred[handedOver]++
			}
			finish()
		})
	}
	n.ifFit(to, finish, func() {
		n.step(func() { h.SetDraining(term, true) })
		n.await(patience, func() bool { return h.Drained(term) }, func(bool) { n.ifFit(to, finish, transfer) })
	})
}

// ifFit asks a member whether it could lead, and goes on only if the term has lasted.
func (n *node) ifFit(to *member, otherwise, then func()) {
	position, term := n.disk.commit, n.view.Term
	ask(n, to, func(peer *node, answer func(bool)) {
		peer.await(patience, func() bool { return peer.core.Handover.Fitness(position).Obstacle == core.NoObstacle }, answer)
	}, func(fit bool) {
		if fit && n.view.Term == term {
			then()
		} else {
			otherwise()
		}
	})
}
