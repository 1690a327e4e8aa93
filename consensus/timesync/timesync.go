// Package timesync reads the wall clocks that cluster time goes by: this member's, and every other member's.
package timesync

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/clock"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// readingInterval is how often a member reads its own wall clock, and each other member's.
	readingInterval = 250 * time.Millisecond
	// acceptTime is how long the members have to answer, when an operator accepts their clocks.
	acceptTime = 5 * time.Second
)

// clockCall has one reading for each request. The request is the asker's core.Health.WantsElection, which travels here
// because a new connection would take too long on the link where it matters.
var clockCall = peer.Method[lockstep.Term, clock.Reading]{Name: "clock"}

// Config is what a Syncer is made of.
type Config struct {
	// Wall is the embedder's, so it is never called under a lock.
	Wall     func() time.Time
	Clock    core.Guarded[core.Clock]
	Health   core.Guarded[core.Health]
	Observed core.Guarded[core.Observation]
	// Wake has this member's clock read at once.
	Wake        <-chan struct{}
	Dial        peer.Dialer
	OtherVoters func() []lockstep.MemberID
	// ElectionWanted takes another member's request, and does not wait.
	ElectionWanted func(leader ids.Replica, term lockstep.Term)
}

// Syncer brings a core.Clock its readings.
type Syncer struct {
	config Config
	// asleepBefore is the time that the machine had spent suspended at the start.
	asleepBefore time.Duration
}

// New returns a Syncer that answers other members' calls on a server.
func New(c Config, server *peer.Server) *Syncer {
	s := &Syncer{config: c, asleepBefore: timeAsleep()}
	clockCall.Handle(server, func(_ context.Context, from ids.Replica, term lockstep.Term) (clock.Reading, error) {
		if term != 0 {
			c.ElectionWanted(from, term)
		}
		return s.read(), nil
	})
	return s
}

func (s *Syncer) instant() clock.Instant { return core.Get(s.config.Clock, (*core.Clock).Instant) }

func (s *Syncer) read() clock.Reading {
	wall, asleep := s.config.Wall().UnixNano(), timeAsleep()-s.asleepBefore
	return core.Get(s.config.Clock, func(c *core.Clock) clock.Reading { return c.Read(wall, asleep) })
}

func (s *Syncer) steer() {
	asked := s.instant()
	own := s.read()
	s.config.Clock.Do(func(c *core.Clock) { c.Steer(own, asked) })
}

// Run reads this member's clock until the context ends.
func (s *Syncer) Run(ctx context.Context) {
	ticker := time.NewTicker(readingInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		s.steer()
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-s.config.Wake:
		}
	}
}

// Follow reads another member's clock until the connection or the context ends.
func (s *Syncer) Follow(ctx context.Context, member lockstep.MemberID) error {
	stream, err := clockCall.Open(ctx, s.config.Dial, member)
	if err != nil {
		return err
	}
	defer stream.Close()
	ticker := time.NewTicker(readingInterval)
	defer ticker.Stop()
	for {
		asked := s.instant()
		reading, err := stream.Ask(core.Get(s.config.Health, (*core.Health).WantsElection))
		if err != nil {
			return err
		}
		s.config.Clock.Do(func(c *core.Clock) { c.Hear(member, reading, asked) })
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
}

// Accept has cluster time jump to a majority's wall time. It is for the leader, and returns once the new time is in
// the log, from where the other members take it.
func (s *Syncer) Accept(ctx context.Context) (time.Time, error) {
	accepted, ok := s.jump(ctx)
	if !ok {
		return time.Time{}, core.Declinef("the clocks of a majority of the voters cannot be read")
	}
	for ctx.Err() == nil {
		var err error
		s.config.Clock.Do(func(c *core.Clock) { err = c.Tick() })
		if err != nil {
			return time.Time{}, err
		}
		logging, cancel := context.WithTimeout(ctx, core.CatchUpTime)
		err = s.config.Observed.Await(logging, func(o *core.Observation) bool { return o.Progress.Time >= accepted })
		cancel()
		if err == nil {
			return time.Unix(0, accepted).UTC(), nil
		}
	}
	return time.Time{}, core.ErrDeposed
}

// jump reads every voter's clock afresh, and returns the new cluster time once enough have answered.
func (s *Syncer) jump(ctx context.Context) (accepted int64, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, acceptTime)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	begun := s.instant()
	s.steer()
	for _, voter := range s.config.OtherVoters() {
		following.Go(func() { _ = s.Follow(ctx, voter) }) // one that cannot be reached has no say
	}
	err := s.config.Clock.Await(ctx, func(c *core.Clock) bool {
		if !c.Accept(begun) {
			return false
		}
		accepted, _ = c.Now()
		return true
	})
	return accepted, err == nil
}
