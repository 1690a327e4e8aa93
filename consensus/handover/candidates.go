package handover

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
)

// The errors in this file are worded to follow "member N".

// lastingObstacle is one that is not worth waiting for.
type lastingObstacle struct{ error }

var (
	errSilent      = errors.New("does not answer")
	errNoHealthier = errors.New("is no healthier")
)

func errorOf(o core.Obstacle) error {
	switch {
	case o.MayLead():
		return nil
	case o.Passes():
		return errors.New(o.String())
	}
	return lastingObstacle{errors.New(o.String())}
}

// candidate is a status call to a member that might lead.
type candidate struct {
	ctx    context.Context
	close  context.CancelFunc
	stream *peer.Stream[peer.StatusRequest, peer.Status]
	// slack is the time that it has to answer, beyond the patience in the request.
	slack time.Duration
}

func (c *Coordinator) call(ctx context.Context, member lockstep.MemberID) (*candidate, error) {
	to := &candidate{slack: c.config.ElectionTimeout}
	to.ctx, to.close = context.WithCancel(ctx)
	var err error
	if to.stream, err = peer.StatusCall.Open(to.ctx, c.config.Dial, member); err != nil {
		defer to.close()
		return nil, to.unreachable(err)
	}
	return to, nil
}

// ask returns an error unless the member is fit to lead.
func (c *candidate) ask(request peer.StatusRequest) (peer.Status, error) {
	defer time.AfterFunc(request.Patience+c.slack, c.close).Stop()
	status, err := c.stream.Ask(request)
	if err != nil {
		return status, c.unreachable(err)
	}
	return status, errorOf(status.Fitness.Obstacle)
}

func (c *candidate) unreachable(err error) error {
	if timeout, ok := errors.AsType[net.Error](err); c.ctx.Err() != nil || (ok && timeout.Timeout()) {
		return errSilent
	}
	return lastingObstacle{fmt.Errorf("cannot be reached (%w)", err)}
}

func (c *Coordinator) askIfFit(ctx context.Context, member lockstep.MemberID, patience time.Duration) (peer.Status, error) {
	to, err := c.call(ctx, member)
	if err != nil {
		return peer.Status{}, err
	}
	defer to.close()
	return to.ask(peer.StatusRequest{Position: c.config.CommitPosition(), Patience: patience})
}

func (c *Coordinator) candidates(r request) []lockstep.MemberID {
	return slices.DeleteFunc(c.config.Roster.Voters(), func(id lockstep.MemberID) bool { return id == c.config.Self || !r.allows(id) })
}

// chooseSuccessor asks the voters all at once. It takes the preferred leader if that is fit, and otherwise the
// first to have caught up. It takes a damaged member only if there is no other.
func (c *Coordinator) chooseSuccessor(ctx context.Context, r request, patience time.Duration) (lockstep.MemberID, error) {
	candidates := c.candidates(r)
	if len(candidates) == 0 {
		return 0, lastingObstacle{errors.New("there is no other voter")}
	}
	type answer struct {
		member  lockstep.MemberID
		damaged bool
		err     error
	}
	ctx, cancel := context.WithCancel(ctx)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	answers := make(chan answer, len(candidates))
	for _, id := range candidates {
		asking.Go(func() {
			status, err := c.askIfFit(ctx, id, patience)
			if err == nil && !r.Admits(status.Fitness) {
				err = errNoHealthier
			}
			answers <- answer{id, status.Fitness.Obstacle == core.Damaged, err}
		})
	}
	var (
		chosen, lastChoice lockstep.MemberID
		obstacles          []string
		enough             <-chan time.Time
	)
	awaitsPreferred, lasting := slices.Contains(candidates, c.config.Preferred), true
	for range candidates {
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-enough:
			return chosen, nil
		case a := <-answers:
			preferred := a.member == c.config.Preferred
			awaitsPreferred = awaitsPreferred && !preferred
			switch {
			case a.err != nil:
				obstacles = append(obstacles, fmt.Sprintf("member %d %v", a.member, a.err))
				lasting = lasting && errors.As(a.err, new(lastingObstacle))
			case a.damaged:
				lastChoice = a.member
			case chosen == 0 || preferred:
				chosen, enough = a.member, time.After(core.CatchUpTime)
			}
		}
		if chosen != 0 && !awaitsPreferred {
			return chosen, nil
		}
	}
	if lastChoice != 0 {
		return lastChoice, nil
	}
	slices.Sort(obstacles)
	err := errors.New(strings.Join(obstacles, ", and "))
	if lasting {
		return 0, lastingObstacle{err}
	}
	return 0, err
}
