package power

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// strike does one harm in a phase, and sees the cluster recover. It returns how many cuts that took,
// since a recovery needs a cut before it.
func (r *rig) strike(h harm, p phase) (cuts int, err error) {
	if p == recovery {
		before := []phase{appending, usualAppend(), rollover, snapshot}[r.random.IntN(4)]
		if err := r.provoke(r.arm([]harm{cutOne, cutAll}[r.random.IntN(2)], before)); err != nil {
			return 0, err
		}
		cuts++
	}
	t := r.arm(h, p)
	if err := r.provoke(t); err != nil {
		return 0, err
	}
	if h != ioError {
		cuts++
	} else if err := r.endAfterError(t.victim); err != nil {
		return 0, err
	}
	return cuts, r.recover()
}

func (r *rig) arm(h harm, p phase) *trap {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trap = &trap{harm: h, phase: p, random: rand.New(rand.NewPCG(r.random.Uint64(), 0)), fired: make(chan struct{})}
	r.trap.bare = len(r.injections) == 0
	return r.trap
}

// provoke brings a trap's phase about, again and again until it has fired. The clients' load is enough
// for most phases.
func (r *rig) provoke(t *trap) (err error) {
	for deadline := time.Now().Add(maxProvocation); err == nil && !t.hasFired(); {
		switch {
		case time.Now().After(deadline):
			return fmt.Errorf("no operation of the phase %q came about within %v", t.phase, maxProvocation)
		case t.phase == install:
			err = r.leaveBehind(t)
		case t.phase == ingest:
			err = r.flood(t)
		case t.phase == recovery:
			err = r.startAll()
			if err == nil {
				r.cutQuietly(r.members[r.random.IntN(len(r.members))].life, t)
			}
		default:
			err = r.await(fmt.Sprintf("an operation of the phase %q", t.phase), t.hasFired)
		}
	}
	return err
}

const maxProvocation = 3 * time.Minute

// cutQuietly makes a cut that is not counted, unless a trap has fired meanwhile.
func (r *rig) cutQuietly(l *life, unless *trap) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if unless == nil || !unless.hasFired() {
		l.kill()
		l.member.disk = l.disk.AfterPowerCut(false, r.random)
	}
}

// leaveBehind cuts a member off until the others have trimmed what it needs next, and lets it catch up.
func (r *rig) leaveBehind(t *trap) error {
	m := r.members[r.random.IntN(len(r.members))]
	id, node := m.config.ID, m.life.node
	lift := r.network.Impose(testkit.Rule{Refuse: true, Match: func(l testkit.Link) bool { return l.From == id || l.To == id }})
	var goal client.Position
	err := r.await("a trim", func() bool {
		// Its log may hold a few entries beyond those that it knows to be committed.
		needs := node.Status().CommitPosition + 4
		return t.hasFired() || slices.ContainsFunc(r.statuses(), func(s client.MemberStatus) bool {
			goal = s.CommitPosition
			return s.Role == client.Leader && s.FirstPosition > needs
		})
	})
	lift()
	if err != nil {
		return err
	}
	return r.await("a member to catch up", func() bool { return t.hasFired() || node.Status().AppliedPosition >= goal })
}

// flood goes on in the background, since a cut may leave its client waiting for the recovery.
func (r *rig) flood(t *trap) error {
	applied := make(chan struct{})
	r.closing.Go(func() {
		defer close(applied)
		r.crowd.Flood(r.ctx)
	})
	err := r.await("a flood", func() bool { return t.hasFired() || isClosed(applied) })
	select {
	case <-t.fired:
	case <-time.After(300 * time.Millisecond):
	}
	return err
}

// endAfterError gives a node that has had an I/O error a while to act on it, and ends its life: by a power
// cut, or by a stop that leaves its unsynced writes in the cache for the next.
func (r *rig) endAfterError(l *life) error {
	if l.node != nil {
		select {
		case <-l.node.Done():
		case <-time.After(time.Duration(r.random.Int64N(int64(electionTimeout)))):
		}
	}
	if r.random.IntN(2) == 0 {
		r.cutQuietly(l, nil)
		return nil
	}
	l.kill()
	if l.node == nil {
		return nil
	}
	closed := make(chan struct{})
	go func() {
		_ = l.node.Close() // it may well report the error
		close(closed)
	}()
	return r.await("a node to stop after an I/O error", func() bool { return isClosed(closed) })
}
