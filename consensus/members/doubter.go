package members

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// catchUpPoll is how often a member in doubt asks whether it has caught up.
	catchUpPoll = 20 * time.Millisecond
	// A member in doubt that has no leader says so after firstDoubtReminder, and then every reminderInterval.
	firstDoubtReminder = 2 * time.Second
	// forgottenTerms is more than a damaged disk can have lost. A new history skips them, so that it overrules the old.
	forgottenTerms = 1_000_000
)

// ErrHasLeader refuses to accept a loss when there is no need to.
var ErrHasLeader = errors.New("the cluster has a leader, so there is no loss to accept")

// InDoubt reports whether this member's votes must be marked as those of one in doubt.
func (m *Members) InDoubt() bool { return m.inDoubt.Load() }

// AskedForPreVote is Elections.AskedForPreVote.
func (m *Members) AskedForPreVote(voter ids.Replica) {
	m.electionsMu.Lock()
	defer m.electionsMu.Unlock()
	m.elections.AskedForPreVote(voter)
}

// CountVote takes a vote that has been granted, and returns those that Raft may now see.
func (m *Members) CountVote(vote Vote) []Vote {
	membership, inDoubt := m.membership(), m.InDoubt()
	next, err := m.raft.MembershipAtLogEnd()
	// A leader has just replaced those entries, or else Raft will fail to read them too.
	if err != nil && (inDoubt || vote.InDoubt) {
		return nil
	} else if err != nil {
		return []Vote{vote}
	}
	m.electionsMu.Lock()
	defer m.electionsMu.Unlock()
	m.elections.Expect(m.config.Replica, next)
	return m.elections.Count(vote, membership, inDoubt)
}

// MayFollow reports whether Raft may see a message from the leader of a term.
func (m *Members) MayFollow(term lockstep.Term) bool {
	if !m.InDoubt() {
		return true
	}
	membership := m.membership()
	next, err := m.raft.MembershipAtLogEnd()
	m.electionsMu.Lock()
	defer m.electionsMu.Unlock()
	return err == nil && m.elections.MayFollow(term, m.config.Replica, membership) && m.elections.MayFollow(term, m.config.Replica, next)
}

// resolveDoubt returns once the member is sure: a leader, with a majority behind it, has confirmed that it has all that is committed.
func (m *Members) resolveDoubt(ctx context.Context) {
	remindAt := time.Now().Add(firstDoubtReminder)
	for m.InDoubt() && dial.Pause(ctx, catchUpPoll) {
		if m.raft.LeaderInTouch() == 0 {
			if time.Now().After(remindAt) {
				remindAt = time.Now().Add(reminderInterval)
				m.config.Logger.Warn("there is no leader, and this member cannot help to elect one by itself", "reason", m.Doubt())
			}
			continue
		}
		if _, err := m.raft.ReadPosition(ctx, m.config.ElectionTimeout); err == nil && m.EndDoubt() == nil {
			m.config.Logger.Info("this member has caught up with a leader, and is no longer in doubt")
		}
	}
}

// Doubt says why this member is in doubt, and whom it waits for. It is empty for one that is sure.
func (m *Members) Doubt() string {
	reason := m.registry.record().Doubt
	if reason == "" {
		return ""
	}
	var absent []lockstep.MemberID
	next, _ := m.raft.MembershipAtLogEnd() // an error only leaves out a member that is being promoted
	for replica, votes := range m.membership().Votes {
		if (votes || next.Votes[replica]) && replica != m.config.Replica && !m.config.Network.IsConnected(replica) {
			absent = append(absent, replica.Member())
		}
	}
	slices.Sort(absent)
	text := fmt.Sprintf("it may have lost entries that it acknowledged, since %s; it waits ", reason)
	if len(absent) == 0 || m.raft.LeaderInTouch() != 0 {
		return text + "to catch up with a leader"
	}
	return text + fmt.Sprintf(`for %s, which may have them. If that is gone for good, see "lockstep accept-loss"`, ids.Members(absent))
}

// AcceptLoss has the next term begin a new history, if this member leads it. It must have reached every member that
// could lead before EndDoubt reaches any.
func (m *Members) AcceptLoss(ctx context.Context, term lockstep.Term) error {
	if m.raft.LeaderInTouch() != 0 {
		return ErrHasLeader
	}
	log := m.config.Log
	accepted := Acceptance{Term: max(term, log.State().Term), Shared: log.CommitPosition()}
	if err := m.registry.update(func(record *Record) { record.Accepted = accepted }); err != nil {
		return err
	}
	return m.raft.RaiseTerm(ctx, accepted.Term+forgottenTerms)
}

// EndDoubt has the member's votes count in full.
func (m *Members) EndDoubt() error {
	err := m.registry.update(func(record *Record) { record.Doubt = "" })
	if err == nil {
		m.inDoubt.Store(false)
	}
	return err
}

// Accepted is zero unless AcceptLoss has ever been called.
func (m *Members) Accepted() Acceptance { return m.registry.record().Accepted }
