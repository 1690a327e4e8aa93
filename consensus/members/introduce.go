package members

import (
	"context"
	"encoding/binary"
	"io"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// A directory that is not confirmed says so after firstReminder, and then every reminderInterval.
const firstReminder, reminderInterval = 500 * time.Millisecond, 30 * time.Second

// Vet exchanges handshakes on a new connection, which may carry nothing else unless it returns nil.
func (m *Members) Vet(conn io.ReadWriter, peer ids.Replica, dialled bool) error {
	meeting := &Meeting{Peer: peer, Dialled: dialled, Mine: m.handshakeFor(peer)}
	if dialled {
		if err := binary.Write(conn, binary.LittleEndian, &meeting.Mine); err != nil {
			return err
		}
	}
	if err := binary.Read(conn, binary.LittleEndian, &meeting.Theirs); err != nil {
		return err
	}
	meeting.Membership, meeting.Leader = m.membership(), m.raft.LeaderInTouch()
	meeting.HoldsChange = m.raft.HoldsChange(meeting.Theirs.Changed)
	if err := m.apply((*Registry).Hear, meeting); err != nil {
		return err
	}
	var writeErr error
	if !dialled {
		meeting.Mine = m.handshakeFor(peer)
		writeErr = binary.Write(conn, binary.LittleEndian, &meeting.Mine)
	}
	// What the peer has said counts even if it has not heard the answer.
	if err := m.apply((*Registry).Decide, meeting); err != nil {
		return err
	}
	m.registry.addHistory(meeting.Theirs.History[:]...)
	m.electionsMu.Lock()
	defer m.electionsMu.Unlock()
	m.elections.Met(peer, meeting.Theirs.Term)
	return writeErr
}

func (m *Members) handshakeFor(peer ids.Replica) (h Handshake) {
	m.registry.read(func(rules *Registry) {
		h = rules.Handshake(peer, m.membership(), m.config.Log, m.registry.knownHistory())
	})
	return h
}

// apply carries out a rule's decision, and returns its refusal.
func (m *Members) apply(rule func(*Registry, *Meeting) Decision, meeting *Meeting) error {
	d := m.registry.decide(func(rules *Registry) Decision { return rule(rules, meeting) })
	switch {
	case d.Ban != nil:
		m.Ban(*d.Ban)
	case d.Stop != nil:
		m.raft.Fail(d.Stop)
	case d.Warn:
		m.config.Logger.Warn("a peer is refused: its data directory is not the one that it had, or is an older copy of that", "peer", meeting.Peer.Member())
	}
	return d.Refusal
}

// introduce dials a peer until that has recorded this run. Raft alone would never connect two followers.
// The handshakes are all that is wanted, so no method is called.
func (m *Members) introduce(ctx context.Context, peer ids.Replica) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	m.config.Calls.Redial(ctx, func() error {
		conn, err := m.config.Network.Dial(ctx, peer.Member())
		if err == nil {
			err = conn.Close()
		}
		m.registry.read(func(rules *Registry) {
			if rules.IsIntroduced(peer) {
				done()
			}
		})
		return err
	})
}

// remindUnconfirmed says what a new directory waits for, until it is confirmed.
func (m *Members) remindUnconfirmed(ctx context.Context) {
	for pause := firstReminder; dial.Pause(ctx, pause); pause = reminderInterval {
		var needed int
		var silent []ids.Replica
		m.registry.read(func(rules *Registry) { needed, silent = rules.Awaited() })
		if needed <= 0 {
			return
		}
		m.config.Logger.Warn("this data directory is new, and takes no part until a majority of the other members has recorded it; start them",
			"more_needed", needed, "of_members", silent)
	}
}
