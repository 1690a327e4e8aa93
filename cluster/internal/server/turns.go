package server

import (
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const confirmTimeout = 5 * time.Second

// Leader is the consensus module, as operators' requests need it. Its methods return a *core.NotLeader on a follower.
type Leader interface {
	Leading() (lockstep.Term, error)
	Request(lockstep.Term, batch.ClusterActionRequest) (wait func() (control.ActionApplied, error), err error)
}

// turns keeps a request that was given up from taking effect late.
//
// A client gives an attempt up when its connection breaks, but what it has written may still arrive: a Suspend,
// say, after the Resume that followed its second attempt. So the leader numbers the requests that would change
// something, and has the client confirm each. An attempt that was given up before that is never confirmed. One
// whose confirmation is late finds that the term is over, or that a request with a higher number has been taken.
// Only requests that could undo each other compete, or a flow of quick ones would starve any that is slow.
type turns struct {
	leader Leader

	mu   sync.Mutex
	last uint64
	// taken has the highest number that has been taken, of each kind.
	taken map[auth.Action]uint64
}

// turn is a request's place among the others.
type turn struct {
	term   lockstep.Term
	number uint64
	// kind is the same for requests that could undo each other.
	kind auth.Action
}

// confirm gives a request its turn. It returns nil if this node leads, and the client still wants what it has asked for.
func (t *turns) confirm(r *request, kind auth.Action) error {
	if kind == auth.ActionResume {
		kind = auth.ActionSuspend
	}
	term, err := t.leader.Leading()
	if err != nil {
		return err
	}
	t.mu.Lock()
	t.last++
	r.turn = turn{term: term, number: t.last, kind: kind}
	t.mu.Unlock()

	send(r.conn, new(wire.Encoder).Admin(nil), writeTimeout)
	_ = r.conn.SetReadDeadline(time.Now().Add(confirmTimeout)) // a broken connection fails the read
	frame, err := r.frames.Next(wire.ControlBytes)
	_ = r.conn.SetReadDeadline(time.Time{})
	switch {
	case err != nil:
		return busy("the request was not confirmed")
	case frame.Kind != schema.BodyAdmin || len(frame.Admin()) > 0:
		return refusef(schema.RefusalMalformed, "an empty Admin must confirm the request, and not this %v", frame.Kind)
	}
	return t.check(r.turn)
}

// check refuses a request that has been overtaken.
func (t *turns) check(own turn) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.take(own)
}

// take is for a caller that holds mu.
func (t *turns) take(own turn) error {
	term, err := t.leader.Leading()
	switch {
	case err != nil:
		return err
	case own.term != term || own.number < t.taken[own.kind]:
		return busy("a later request has overtaken this one")
	}
	t.taken[own.kind] = own.number
	return nil
}

// act puts an action into the log, unless its request has been overtaken. It returns once this node has applied
// the action, or has ceased to lead.
func (t *turns) act(own turn, action batch.ClusterActionRequest) (control.ActionApplied, error) {
	wait, err := t.queue(own, action)
	if err != nil {
		return control.ActionApplied{}, err
	}
	return wait()
}

func (t *turns) queue(own turn, action batch.ClusterActionRequest) (wait func() (control.ActionApplied, error), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.take(own); err != nil {
		return nil, err
	}
	return t.leader.Request(own.term, action)
}
