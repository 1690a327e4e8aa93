package status

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/measure"
)

// surveyTime is how long a member has to answer.
const surveyTime = time.Second

// survey is one round of questions, which all who ask meanwhile share.
type survey struct {
	// members is set before done is closed.
	members []measure.Member
	done    chan struct{}
}

// Survey asks every member how it is, and returns them in id order. However many call it, each member is asked one
// question at a time. The result must not be changed.
func (g *Gauges) Survey(ctx context.Context) []measure.Member {
	g.mu.Lock()
	s, first := g.survey, g.survey == nil
	if first {
		s = &survey{done: make(chan struct{})}
		g.survey = s
	}
	g.mu.Unlock()
	if first {
		// The others need the answers, even if this caller has gone.
		s.members = g.askAll(context.WithoutCancel(ctx))
		g.mu.Lock()
		g.survey = nil
		g.mu.Unlock()
		close(s.done)
	}
	<-s.done
	return s.members
}

func (g *Gauges) askAll(ctx context.Context) []measure.Member {
	r := g.Reporter
	ctx, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	all := r.Roster.Members()
	members := make([]measure.Member, len(all))
	ask := func(i int) {
		status, err := r.Ask(ctx, all[i], peer.StatusRequest{Sessions: true})
		if err != nil {
			status.MemberStatus = lockstep.MemberStatus{Role: lockstep.Unreachable, Address: r.Roster.Address(all[i]).Client}
			status.Page = g.Contacts.pageOf(all[i])
		}
		status.ID = all[i]
		members[i] = measure.Member{MemberStatus: status.MemberStatus, Lag: status.Lag, Page: status.Page, Sessions: status.Sessions}
	}
	var asking sync.WaitGroup
	for i, id := range all {
		if id != r.Self {
			asking.Go(func() { ask(i) })
		}
	}
	asking.Wait()
	// This member comes last, so that a leader does not seem to be behind its followers.
	if i := slices.Index(all, r.Self); i >= 0 {
		ask(i)
	}
	return members
}
