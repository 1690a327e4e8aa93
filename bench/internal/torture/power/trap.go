package power

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
)

var errInjected = errors.New("injected I/O error")

// trap waits for an operation of a phase, on any node. It springs once.
type trap struct {
	harm   harm
	phase  phase
	random *rand.Rand
	// bare has a cut keep nothing that was not synced.
	bare bool
	// victim is set before sprung is closed.
	victim *life
	sprung chan struct{}
}

func (t *trap) hasSprung() bool { return isClosed(t.sprung) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// before runs on the goroutine that is about to change the disk.
func (l *life) before(op operation) error {
	if l.failing.Load() {
		return errInjected
	}
	r := l.rig
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.trap
	if t == nil || l.isGhost() {
		l.installing.Store(false)
		l.ingesting.Store(false)
		return nil
	}
	s := l.siteOf(op, callerStack())
	if t.phase != s.phase || !r.coverage.wants(t.harm, s, t.random) {
		return nil
	}
	r.trap, t.victim = nil, l
	defer close(t.sprung)
	torn := op.tear != nil && !t.bare && t.random.IntN(8) > 0
	r.blows = append(r.blows, blow{harm: t.harm, site: s, torn: torn})
	r.record(history.Fault{
		At: history.Now(), Name: string(t.harm),
		Detail: fmt.Sprintf("member %d, in %s, at the %s of %s, from %s", l.member.config.ID, s.phase, op.name, op.path, s.stack.text),
	})
	if torn {
		op.tear(t.random)
	}
	if t.harm == ioError {
		l.harmed.Store(true)
		l.failing.Store(t.random.IntN(3) == 0)
		return errInjected
	}
	victims := []*life{l}
	if t.harm == cutAll {
		victims = r.living()
	}
	for _, v := range victims {
		v.sever()
	}
	for _, v := range victims {
		if t.bare {
			v.member.disk = v.disk.CrashClone(vfs.CrashCloneCfg{})
		} else {
			v.member.disk = crash(v.disk, torn && v == l, t.random)
		}
		v.member.boots++
	}
	return nil
}

func (l *life) siteOf(op operation, stack *stack) site {
	s := site{phase: stack.phase, stack: stack}
	switch {
	case !l.started.Load():
		s.phase = recovery
	case s.phase == ingest:
		l.ingesting.Store(true)
	case strings.Contains(op.path, "/streams") && l.ingesting.Load():
		s.phase = ingest
		l.ingesting.Store(op.name != "sync" || !strings.HasSuffix(op.path, ".log"))
	case strings.Contains(op.path, "/streams"):
		s.phase = publish
	case stack.receivesSnapshot:
		l.installing.Store(true)
	case s.phase == appending && l.installing.Load():
		s.phase = install
		l.installing.Store(op.name != "sync")
	}
	return s
}
