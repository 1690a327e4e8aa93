// Package promise holds a member's disk, after a power cut, to what the member had told its peers. A majority hides
// what one member forgets, so clients alone would seldom see it.
package promise

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/log"
)

// Promises is all that a member has told its peers. The zero value has none.
type Promises struct {
	votes map[lockstep.Term]lockstep.MemberID
	// latest sums up those of the highest term.
	latest transport.Promise
}

func (p *Promises) add(promise transport.Promise) error {
	if p.votes == nil {
		p.votes = map[lockstep.Term]lockstep.MemberID{}
	}
	if earlier := p.votes[promise.Term]; promise.Vote != 0 {
		if earlier != 0 && earlier != promise.Vote {
			return fmt.Errorf("it voted for both %d and %d in term %d", earlier, promise.Vote, promise.Term)
		}
		p.votes[promise.Term] = promise.Vote
	}
	if promise.Term > p.latest.Term {
		p.latest = transport.Promise{Term: promise.Term}
	}
	if promise.Term == p.latest.Term {
		p.latest.Vote, p.latest.Holds = p.votes[promise.Term], max(p.latest.Holds, promise.Holds)
	}
	return nil
}

// Empty reports whether the member has never been heard to promise anything.
func (p *Promises) Empty() bool { return p.latest.Term == 0 }

// keptBy allows a later term anything, since its leader may have replaced the entries.
func (p *Promises) keptBy(state log.State, last lockstep.Position) error {
	switch said := p.latest; {
	case state.Term < said.Term:
		return fmt.Errorf("it had spoken in term %d, and its disk says term %d", said.Term, state.Term)
	case state.Term > said.Term:
	case said.Vote != 0 && state.Vote != said.Vote:
		return fmt.Errorf("it had voted for %d in term %d, and its disk says %d", said.Vote, said.Term, state.Vote)
	case last < said.Holds:
		return fmt.Errorf("it had acknowledged entry %d in term %d, and its log ends at %d", said.Holds, said.Term, last)
	}
	return nil
}

// Audit adds what a stopped tap has heard, and compares all with the disk that the member is left with. It opens the log
// on a copy, so that the node's own recovery still finds the damage. A broken promise is a history.Violation.
func (p *Promises) Audit(tap *Tap, member lockstep.MemberID, disk *testkit.Disk, dir string) error {
	broken := func(err error) error {
		return history.Violation{Check: "promises", Text: fmt.Sprintf("member %d: %v", member, err)}
	}
	for _, conn := range tap.conns {
		said, err := transport.ReadPromises(conn.written, members.HandshakeBytes())
		if err != nil {
			return fmt.Errorf("decoding what member %d sent: %w", member, err)
		}
		for _, promise := range said {
			if err := p.add(promise); err != nil {
				return broken(err)
			}
		}
	}
	copied := disk.Synced().Mount(nil)
	found, err := log.Open(log.Options{FS: copied, Dir: copied.PathJoin(dir, "log")})
	if err != nil {
		return history.Violation{Check: "alive", Text: fmt.Sprintf("member %d: %v", member, err)}
	}
	defer found.Close()
	_, last := found.Range()
	if err := p.keptBy(found.State(), last); err != nil {
		return broken(err)
	}
	return nil
}
