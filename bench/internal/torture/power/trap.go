package power

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

var errInjected = errors.New("injected I/O error")

// trap waits for an operation of a phase, on any node. It fires once.
type trap struct {
	harm   harm
	phase  phase
	random *rand.Rand
	// bare has a cut keep nothing that was not synced.
	bare bool
	// victim is set before fired is closed.
	victim *life
	fired  chan struct{}
}

func (t *trap) hasFired() bool { return isClosed(t.fired) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// before runs on the goroutine that is about to change the disk.
func (l *life) before(op testkit.DiskOp) error {
	if l.failing.Load() {
		return errInjected
	}
	r := l.rig
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.trap
	if t == nil || l.isDead() {
		l.installing.Store(false)
		l.ingesting.Store(false)
		return nil
	}
	s := l.siteOf(op, callerStack())
	if t.phase != s.phase || !r.coverage.wants(t.harm, s, t.random) {
		return nil
	}
	r.trap, t.victim = nil, l
	defer close(t.fired)
	torn := op.Name == "write" && !t.bare && t.random.IntN(8) > 0
	r.injections = append(r.injections, injection{harm: t.harm, site: s, torn: torn})
	r.record(history.Fault{
		At: history.Now(), Name: string(t.harm),
		Detail: fmt.Sprintf("member %d, in %s, at the %s of %s, from %s", l.member.config.ID, s.phase, op.Name, op.Path, s.stack.text),
	})
	if torn {
		op.Tear(t.random)
	}
	if t.harm == ioError {
		l.hadError.Store(true)
		l.failing.Store(t.random.IntN(3) == 0)
		return errInjected
	}
	victims := []*life{l}
	if t.harm == cutAll {
		victims = r.living()
	}
	for _, v := range victims {
		v.kill()
	}
	for _, v := range victims {
		if t.bare {
			v.member.disk = v.disk.Synced()
		} else {
			v.member.disk = v.disk.AfterPowerCut(torn && v == l, t.random)
		}
	}
	return nil
}

func (l *life) siteOf(op testkit.DiskOp, stack *stack) site {
	s := site{phase: stack.phase, stack: stack}
	switch {
	case !l.started.Load():
		s.phase = recovery
	case s.phase == ingest:
		l.ingesting.Store(true)
	case strings.Contains(op.Path, "/streams") && l.ingesting.Load():
		s.phase = ingest
		l.ingesting.Store(op.Name != "sync" || !strings.HasSuffix(op.Path, ".log"))
	case strings.Contains(op.Path, "/streams"):
		s.phase = publish
	case stack.receivesSnapshot:
		l.installing.Store(true)
	case (s.phase == appending || s.phase == overwrite) && l.installing.Load():
		s.phase = install
		l.installing.Store(op.Name != "sync")
	}
	return s
}
