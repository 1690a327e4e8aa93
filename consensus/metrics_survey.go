package consensus

import (
	"context"
	"encoding/json"
	"io"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// surveyTime is how long a member has to answer.
	surveyTime = time.Second
	// maxSurveyBytes bounds an answer.
	maxSurveyBytes = 64 << 10
)

// surveys has one question under way to each member at most, however many ask.
type surveys struct {
	mu      sync.Mutex
	pending map[ids.Member]*survey
}

type survey struct {
	// answer is set before done is closed, and is nil if there was none.
	answer *measure.Member
	done   chan struct{}
}

// Survey asks every member how it is, and returns them in id order. It must not be called once Close has been.
func (m *Module) Survey(ctx context.Context) (members []measure.Member) {
	ctx, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	all, asked, answers := m.roster.Members(), map[ids.Member]*survey{}, map[ids.Member]*measure.Member{}
	for _, id := range all {
		if id != m.member {
			asked[id] = m.askAbout(id)
		}
	}
	for id, s := range asked {
		answers[id] = s.await(ctx)
	}
	answers[m.member] = new(m.ownReport()) // last, so that a leader does not seem to be behind its followers
	for _, id := range all {
		member := measure.Member{MemberStatus: wire.MemberStatus{Role: wire.Unreachable, Address: m.roster.Address(id).Client}}
		if answer := answers[id]; answer != nil {
			member = *answer
		}
		member.ID = id
		_, member.Voting = m.roster.Standing(id)
		members = append(members, member)
	}
	return members
}

func (s *survey) await(ctx context.Context) *measure.Member {
	select {
	case <-s.done:
	case <-ctx.Done():
	}
	select {
	case <-s.done:
		return s.answer
	default:
		return nil
	}
}

// askAbout has a goroutine of its own, since a dial does not end with its context.
func (m *Module) askAbout(id ids.Member) *survey {
	m.surveys.mu.Lock()
	defer m.surveys.mu.Unlock()
	if s := m.surveys.pending[id]; s != nil {
		return s
	}
	s := &survey{done: make(chan struct{})}
	if m.surveys.pending == nil {
		m.surveys.pending = map[ids.Member]*survey{}
	}
	m.surveys.pending[id] = s
	m.running.Go(func() {
		ctx, cancel := context.WithTimeout(m.ctx, surveyTime)
		defer cancel()
		answer := new(measure.Member)
		if m.exchange(ctx, id, surveyTopic, func(peer io.ReadWriter) error {
			return json.NewDecoder(io.LimitReader(peer, maxSurveyBytes)).Decode(answer)
		}) == nil {
			s.answer = answer
		}
		m.surveys.mu.Lock()
		defer m.surveys.mu.Unlock()
		delete(m.surveys.pending, id)
		close(s.done)
	})
	return s
}

func (m *Module) ownReport() measure.Member {
	report := measure.Member{MemberStatus: m.Status(), Page: m.config.Page}
	_, report.Lag = m.caughtUp()
	report.Quarantine = nil // it has no bound
	return report
}

func (m *Module) serveSurvey(peer io.Writer) error {
	return json.NewEncoder(peer).Encode(m.ownReport())
}
