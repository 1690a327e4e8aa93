package check

import (
	"cmp"
	"fmt"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
)

func init() {
	add("agreement", agreement)
	add("terms", terms)
}

// agreement: every call that any replica ever made, in any of its lives, is part of one history.
func agreement(e *evidence) error {
	kept := map[uint64]bool{}
	for i, call := range e.calls {
		kept[call.After] = true
		if i == 0 {
			continue
		}
		if p, q := e.calls[i-1].Position, call.Position; cmp.Or(cmp.Compare(p.Entry, q.Entry), cmp.Compare(p.Index, q.Index)) >= 0 {
			return fmt.Errorf("position %v comes after %v", q, p)
		}
	}
	for _, a := range e.applied {
		if !kept[a.Call.After] {
			return fmt.Errorf("member %d made a call that is not in the history which the cluster went on with: %+v", a.Member, a.Call)
		}
	}
	return nil
}

// terms: the service is founded once, and hears of each leader once and in order.
func terms(e *evidence) error {
	var last workload.Call
	for i, call := range e.calls {
		if (call.Hook == workload.OnInit) != (i == 0) {
			return fmt.Errorf("call %d, at %v, is of the hook %q", i+1, call.Position, call.Hook)
		}
		if call.Hook != workload.OnTerm {
			continue
		}
		if call.Term <= last.Term {
			return fmt.Errorf("term %d began at %v, after term %d had at %v", call.Term, call.Position, last.Term, last.Position)
		}
		last = call
	}
	return nil
}
