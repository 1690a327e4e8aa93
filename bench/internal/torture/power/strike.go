package power

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/network"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// strike does one harm in a phase, and sees the cluster recover. It returns how many cuts that took,
// since a recovery needs a cut before it.
func (r *rig) strike(h harm, p phase) (cuts int, err error) {
	if p == recovery {
		before := []phase{appending, rollover, snapshot}[r.random.IntN(3)]
		if err := r.spring(r.arm([]harm{cutOne, cutAll}[r.random.IntN(2)], before)); err != nil {
			return 0, err
		}
		cuts++
	}
	t := r.arm(h, p)
	if err := r.spring(t); err != nil {
		return 0, err
	}
	if h != ioError {
		cuts++
	} else if err := r.retire(t.victim); err != nil {
		return 0, err
	}
	return cuts, r.recover()
}

func (r *rig) arm(h harm, p phase) *trap {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trap = &trap{harm: h, phase: p, random: rand.New(rand.NewPCG(r.random.Uint64(), 0)), sprung: make(chan struct{})}
	r.trap.bare = len(r.blows) == 0
	return r.trap
}

// spring brings a trap's phase about, again and again until it has sprung. The clients' load is enough
// for most phases.
func (r *rig) spring(t *trap) (err error) {
	for deadline := time.Now().Add(maxProvocation); err == nil && !t.hasSprung(); {
		switch {
		case time.Now().After(deadline):
			return fmt.Errorf("no operation of the phase %q came about within %v", t.phase, maxProvocation)
		case t.phase == install:
			err = r.leaveBehind(t)
		case t.phase == ingest:
			err = r.flood(t)
		case t.phase == recovery:
			if err = r.revive(); err == nil {
				r.cutQuietly(r.members[r.random.IntN(len(r.members))].life, t)
			}
		default:
			err = r.await(fmt.Sprintf("an operation of the phase %q", t.phase), t.hasSprung)
		}
	}
	return err
}

const maxProvocation = 3 * time.Minute

// cutQuietly makes a cut that is not counted, unless a trap has sprung meanwhile.
func (r *rig) cutQuietly(l *life, unless *trap) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if unless == nil || !unless.hasSprung() {
		l.sever()
		l.member.disk = crash(l.disk, false, r.random)
		l.member.boots++
	}
}

// leaveBehind cuts a member off until the others have trimmed what it needs next, and lets it catch up.
func (r *rig) leaveBehind(t *trap) error {
	m := r.members[r.random.IntN(len(r.members))]
	id, node := m.config.ID, m.life.node
	lift := r.network.Impose(network.Rule{Refuse: true, Match: func(l network.Link) bool { return l.From == id || l.To == id }})
	var goal client.Position
	err := r.await("a trim", func() bool {
		// Its log may hold a few entries beyond those that it knows to be committed.
		needs := node.Status().CommitPosition + 4
		return t.hasSprung() || slices.ContainsFunc(r.statuses(), func(s client.MemberStatus) bool {
			goal = s.CommitPosition
			return s.Role == client.Leader && s.FirstPosition > needs
		})
	})
	if lift(); err != nil {
		return err
	}
	return r.await("a member to catch up", func() bool { return t.hasSprung() || node.Status().AppliedPosition >= goal })
}

// flood goes on in the background, since a cut may leave its client waiting for the recovery.
func (r *rig) flood(t *trap) error {
	applied := make(chan struct{})
	r.closing.Go(func() {
		defer close(applied)
		r.crowd.Flood(r.ctx)
	})
	err := r.await("a flood", func() bool { return t.hasSprung() || isClosed(applied) })
	select {
	case <-t.sprung:
	case <-time.After(300 * time.Millisecond):
	}
	return err
}

// retire gives a node that has had an I/O error a while to act on it, and ends its life: by a power
// cut, or by a stop that leaves its unsynced writes in the cache for the next.
func (r *rig) retire(l *life) error {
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
	l.sever()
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
