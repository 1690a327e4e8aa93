package simulator

import (
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/service"
)

// check is a promise.
type check string

const (
	checkMessages  check = "each message is applied once and in order"
	checkReplies   check = "replies come once, in order and unchanged"
	checkTold      check = "nothing that a client was told is undone"
	checkAgreement check = "sound replicas agree"
	checkTerms     check = "each term begins once and in order"
	checkTime      check = "cluster time neither goes back nor runs ahead"
	checkTimers    check = "a timer fires once, and never early"
	checkResumes   check = "service resumes"
	checkRuns      check = "nothing panics or stops without cause"
)

// violation is the first broken promise of a run, which ends there.
type violation struct {
	check check
	// text has the details, and events the end of the trace.
	text, events string
}

func (w *world) fail(c check, format string, args ...any) {
	if w.violation == nil {
		w.violation = &violation{check: c, text: fmt.Sprintf(format, args...), events: w.trace.String()}
	}
}

// history is what an observer of the whole run has seen.
type history struct {
	// committed has each entry as it was first committed anywhere.
	committed []entry
	// sums has the ledger's after each call, from the first sound replica to make it.
	sums map[lockstep.CallPosition]uint64
	told []*told
}

func newHistory() history { return history{sums: map[lockstep.CallPosition]uint64{}} }

func (w *world) checkCommitted(n *node, position lockstep.Position, e entry) {
	h := &w.history
	if int(position) > len(h.committed) {
		h.committed = append(h.committed, e)
		n.logf("commits entry %d of term %d, with checksum %08x", position, e.Term, crc32.ChecksumIEEE(e.Data))
	} else if first := h.committed[position-1]; first.Term != e.Term {
		w.fail(checkAgreement, "member %d commits an entry %d of term %d, where one of term %d was committed", n.id, position, e.Term, first.Term)
	}
}

func (w *world) checkCall(call lockstep.CallPosition, sum uint64) {
	if first, made := w.history.sums[call]; !made {
		w.history.sums[call] = sum
	} else if sum != first {
		w.fail(checkAgreement, "two replicas differ at call %d of entry %d", call.Index, call.Entry)
	}
}

func (w *world) checkDivergence(n *node, d *lockstep.Divergence) {
	w.occurred[replicaOutvoted]++
	n.logf("says: %v", d)
	if !n.wentWrong {
		w.fail(checkAgreement, "member %d is sound, and says: %v", n.id, d)
	}
}

// unsettled says what the cluster has yet to recover from. It is empty once the run may end.
func (w *world) unsettled() string {
	for _, c := range w.clients {
		if !c.done {
			return fmt.Sprintf("client %d has not been served", c.id)
		}
	}
	for _, m := range w.members {
		switch n := m.node; {
		case n == nil:
			return fmt.Sprintf("member %d is down", m.id)
		case m.disk.record.Doubt != "":
			return fmt.Sprintf("member %d is in doubt", m.id)
		case int(n.link.Output.Released()) < len(w.history.committed):
			return fmt.Sprintf("member %d has released %d entries of %d", m.id, n.link.Output.Released(), len(w.history.committed))
		case n.service.state.Timers > 0:
			return fmt.Sprintf("member %d has timers that have not fired", m.id)
		}
	}
	return ""
}

// checkFinalHistory replays the whole log into a new service, and holds the clients and the members against that.
func (w *world) checkFinalHistory() {
	entries := w.members[0].disk.entries[:len(w.history.committed)]
	final := &ledger{world: w, sessions: map[lockstep.SessionID]*told{}}
	digests := w.replay(entries, final)
	if w.violation != nil {
		return
	}
	for _, t := range w.history.told {
		if t.session != 0 {
			w.checkSession(t, final.sessions[t.session], digests)
		}
	}
	for _, m := range w.members {
		if p := m.node.link.Progress(); p.Digest != digests[p.Applied] || m.node.service.state != final.state {
			w.fail(checkAgreement, "member %d ends in another state than a replay of the log", m.id)
		}
	}
}

// replay returns the digest at each position.
func (w *world) replay(entries []entry, into *ledger) (digests []uint64) {
	d, link := &disk{entries: entries}, control.NewLink()
	agent := newAgent(0, d, link, func() service.ClusteredService { return into })
	link.Commands <- control.JoinLog{}
	for ; d.commit <= d.last(); d.commit++ {
		if _, err := agent.DoWork(); err != nil {
			w.fail(checkRuns, "the replay of the log fails: %v", err)
			return nil
		}
		for len(link.Events) > 0 {
			<-link.Events
		}
		digests = append(digests, link.Progress().Digest)
	}
	return digests
}

func (w *world) checkSession(t, final *told, digests []uint64) {
	fail := func(c check, format string, args ...any) {
		w.fail(c, "in session %d of client %d, %s", t.session, t.client, fmt.Sprintf(format, args...))
	}
	closed := t.closed.Cause != 0
	switch {
	case final == nil:
		fail(checkTold, "the open is not in the final history")
	case len(t.replies) > len(final.replies) || (closed && len(t.replies) < len(final.replies)):
		fail(checkReplies, "the client has had %d replies, and the final history has %d", len(t.replies), len(final.replies))
	case !slices.Equal(t.replies, final.replies[:len(t.replies)]):
		fail(checkReplies, "the client has had other replies than the final history has")
	case t.applied > final.applied || (closed && t.applied < final.applied):
		fail(checkTold, "the client has heard of %d messages applied, and the final history has %d", t.applied, final.applied)
	case closed && t.closed != final.closed:
		fail(checkTold, "the client has heard of the close %+v, and the final history has %+v", t.closed, final.closed)
	case t.forgotten && final.closed.Cause == 0:
		fail(checkTold, "the client has heard that there is no such session, and it is open")
	}
	for _, seen := range t.seen {
		if int(seen.Position) >= len(digests) || digests[seen.Position] != seen.Digest {
			fail(checkTold, "the client has seen an entry %d that the final history lacks", seen.Position)
		}
	}
}
