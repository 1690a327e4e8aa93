package consensus

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Replies wait for a follower's report to the leader, so that one leaves at once. The others are paced.
const (
	// leaderPace bounds how much later than the leader a follower releases events and answers.
	leaderPace = 2 * time.Millisecond
	// followerPace is for reports between followers, which matter only if the leader is wrong or gone.
	followerPace = 50 * time.Millisecond
	// reportKeepalive is the longest that a member is silent.
	reportKeepalive = 500 * time.Millisecond
)

// confirmer is the shell around a confirm.Tally. It takes digests from the agent and reports from the peers, keeps this
// member's votes, and releases output. Whichever goroutine brings an input does all that follows from it.
type confirmer struct {
	self ids.Replica
	// release lets output out. It is called without a lock, and so with positions in any order.
	release func(ids.Position)
	// diverge is called, under mu, at each input from the one that shows a divergence on. It reports whether the replica stops.
	diverge func(*confirm.Divergence) bool
	fail    func(error)
	leader  atomic.Uint64

	// noteMu is held while a ballot is written, which is before it is cast. It comes before mu.
	noteMu  sync.Mutex
	note    *disk.Note
	ballot  confirm.Report
	encoded []byte

	mu        sync.Mutex
	tally     *confirm.Tally
	listeners map[*listener]bool
}

// listener is a peer that this member's reports are being sent to.
type listener struct {
	// changed is signalled when there is news, and repace when the leader has changed.
	changed, repace chan struct{}
}

func (c *confirmer) Loaded(position ids.Position, digest uint64) bool {
	return c.update(func(t *confirm.Tally) { t.Loaded(position, digest) })
}

func (c *confirmer) Recorded(r confirm.Record) bool {
	return c.update(func(t *confirm.Tally) { t.Recorded(r) })
}

func (c *confirmer) Applied(position ids.Position, digest uint64) bool {
	return c.update(func(t *confirm.Tally) { t.Applied(position, digest) })
}

// update may wait for the disk and for the module's loop. It reports whether the replica may go on.
func (c *confirmer) update(input func(*confirm.Tally)) bool {
	released, votes, sound := c.feed(input)
	if votes {
		if err := c.vote(); err != nil {
			c.fail(err)
		}
		released, _, sound = c.feed(func(*confirm.Tally) {})
	}
	c.release(released)
	return sound
}

// feed never waits. It reports whether there are votes to cast.
func (c *confirmer) feed(input func(*confirm.Tally)) (released ids.Position, votes, sound bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.tally.Report()
	input(c.tally)
	d := c.tally.Divergence()
	sound = d == nil || !c.diverge(d)
	after := c.tally.Report()
	if after.Votes.Last != before.Votes.Last || after.Image != before.Image || after.Round != before.Round || after.Diverged != before.Diverged ||
		(after.Confirmed != before.Confirmed && c.leads(c.self.Member())) {
		for l := range c.listeners {
			signal(l.changed)
		}
	}
	return c.tally.Released(), c.tally.HasBallot(), sound
}

func (c *confirmer) vote() error {
	c.noteMu.Lock()
	defer c.noteMu.Unlock()
	due := false
	c.read(func(t *confirm.Tally) {
		if due = t.HasBallot(); due {
			t.Ballot(&c.ballot)
		}
	})
	if !due || c.note == nil {
		return nil
	}
	c.encoded = c.ballot.Append(c.encoded[:0])
	if err := c.note.Write(c.encoded); err != nil {
		return err
	}
	c.feed(func(t *confirm.Tally) { t.Cast(&c.ballot) })
	return nil
}

// read is for what neither releases output nor changes a report.
func (c *confirmer) read(do func(*confirm.Tally)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do(c.tally)
}

func (c *confirmer) nextRecord(into *confirm.Record) {
	c.read(func(t *confirm.Tally) { t.NextRecord(into) })
}

func (c *confirmer) wait() (w confirm.Wait) {
	c.read(func(t *confirm.Tally) { w = t.Wait() })
	return w
}

func (c *confirmer) leads(member ids.Member) bool { return ids.Member(c.leader.Load()) == member }

func (c *confirmer) setLeader(leader ids.Member) {
	c.leader.Store(uint64(leader))
	c.mu.Lock()
	defer c.mu.Unlock()
	for l := range c.listeners {
		signal(l.repace)
	}
}

// close keeps what has been confirmed since the last vote too. No vote is cast after it.
func (c *confirmer) close() error {
	c.noteMu.Lock()
	defer c.noteMu.Unlock()
	c.read(func(t *confirm.Tally) { c.encoded = new(t.Report()).Append(c.encoded[:0]) })
	note := c.note
	c.note = nil
	return cmp.Or(note.Write(c.encoded), note.Close())
}

// sendReports returns when the connection or the context ends.
func (c *confirmer) sendReports(ctx context.Context, to ids.Member, peer io.Writer) error {
	l := &listener{changed: make(chan struct{}, 1), repace: make(chan struct{}, 1)}
	c.read(func(*confirm.Tally) { c.listeners[l] = true })
	defer c.read(func(*confirm.Tally) { delete(c.listeners, l) })
	keepalives, pause := time.NewTicker(reportKeepalive), time.NewTimer(0)
	defer keepalives.Stop()
	defer pause.Stop()
	for encoded := []byte(nil); ctx.Err() == nil; {
		c.read(func(t *confirm.Tally) { encoded = new(t.Report()).Append(encoded[:0]) })
		if _, err := peer.Write(encoded); err != nil {
			return err
		}
		if pace := c.paceTo(to); pace > 0 {
			pause.Reset(pace)
			select {
			case <-pause.C:
			case <-l.repace:
			}
		}
		select {
		case <-l.changed:
		case <-keepalives.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (c *confirmer) paceTo(member ids.Member) time.Duration {
	switch {
	case c.leads(member):
		return 0
	case c.leads(c.self.Member()):
		return leaderPace
	}
	return followerPace
}

func (c *confirmer) receiveReports(from ids.Replica, peer io.Reader) error {
	var decoder confirm.Decoder
	for buffered := bufio.NewReader(peer); ; {
		report, err := decoder.Decode(buffered)
		if err != nil {
			return err
		}
		c.update(func(t *confirm.Tally) { t.Hear(from, report) })
	}
}
