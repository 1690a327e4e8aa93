package power

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

// promises is all that a member has told its peers, in all of its lives. A majority hides what one member
// forgets, so clients alone would seldom see it.
type promises struct {
	votes map[ids.Term]ids.Member
	// latest sums up those of the highest term.
	latest transport.Promise
}

func (p *promises) add(promise transport.Promise) error {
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

// keptBy allows a later term anything, since its leader may have replaced the entries.
func (p *promises) keptBy(state log.State, last ids.Position) error {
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

// audit compares what a dead node had said with the disk that the member is left with. It opens the log
// on a copy, so that the node's own recovery still finds the damage.
func (r *rig) audit(l *life) error {
	m := l.member
	broken := func(err error) error {
		return history.Violation{Check: "promises", Text: fmt.Sprintf("member %d: %v", m.config.ID, err)}
	}
	for _, conn := range l.dialed {
		said, err := transport.ReadPromises(conn.written, members.HandshakeBytes())
		if err != nil {
			return fmt.Errorf("decoding what member %d sent: %w", m.config.ID, err)
		}
		for _, promise := range said {
			if err := m.promises.add(promise); err != nil {
				return broken(err)
			}
		}
	}
	copied := m.disk.Synced().Mount(nil)
	found, err := log.Open(log.Options{FS: copied, Dir: copied.PathJoin(m.config.Dir, "log")})
	if err != nil {
		return history.Violation{Check: "alive", Text: fmt.Sprintf("member %d: %v", m.config.ID, err)}
	}
	defer found.Close()
	_, last := found.Range()
	if err := m.promises.keptBy(found.State(), last); err != nil {
		return broken(err)
	}
	return nil
}
