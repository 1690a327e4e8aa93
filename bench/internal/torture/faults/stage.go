package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	longestSpacing = 3 * time.Second
	// rarely is for linger, in a fault whose point is mostly its beginning and its end.
	rarely = 6
)

// fault does some harm, lets it last, and undoes it. Another may be running meanwhile.
type fault struct {
	name string
	run  func(*stage)
	// lone is set if no other may.
	lone bool
	// simulatedOnly is set if real processes cannot have it.
	simulatedOnly bool
}

var faults []fault

func register(f fault) { faults = append(faults, f) }

func addFault(name string, run func(*stage)) { register(fault{name: name, run: run}) }

// Names lists the faults.
func Names() (names []string) {
	for _, f := range faults {
		names = append(names, f.name)
	}
	return names
}

func faultsNamed(names []string, simulated bool) (chosen []fault, err error) {
	if len(names) == 0 {
		return slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.simulatedOnly && !simulated }), nil
	}
	for _, name := range names {
		i := slices.Index(Names(), name)
		if i < 0 {
			return nil, fmt.Errorf("there is no fault %q; there are: %s", name, strings.Join(Names(), ", "))
		}
		if faults[i].simulatedOnly && !simulated {
			return nil, fmt.Errorf("the fault %q needs a simulation", name)
		}
		chosen = append(chosen, faults[i])
	}
	return chosen, nil
}

// inflict deals faults from a shuffled deck, so that each comes once before any comes again. A round has
// one, or two that overlap. Most rounds are followed by a wait for service, and the rest hit a cluster
// that is still recovering.
func (r *rig) inflict(all []fault, random *rand.Rand, duration time.Duration, crowd *workload.Crowd) {
	var deck []fault
	// On a busy machine the run takes longer rather than have next to no faults.
	dealt, least := 0, max(int(duration/longestSpacing)+1, r.options.leastFaults)
	for start := time.Now(); (time.Since(start) < duration || dealt < least) && r.ctx.Err() == nil; {
		var running sync.WaitGroup
		for i := range oneOf(random, 1, 2) {
			if len(deck) == 0 {
				deck = slices.Clone(all)
				random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
			}
			if i > 0 && deck[0].lone {
				break
			}
			s := &stage{rig: r, fault: deck[0], random: rand.New(rand.NewPCG(random.Uint64(), 0))}
			deck, dealt = deck[1:], dealt+1
			running.Go(func() {
				s.wait(0, time.Duration(1+i)*300*time.Millisecond)
				s.fault.run(s)
			})
			if s.fault.lone {
				break
			}
		}
		running.Wait()
		if random.IntN(4) > 0 {
			r.settle(crowd)
		}
	}
}

// settle waits for every client of a crowd, so that the next fault is no excuse for one that the last has left stuck.
func (r *rig) settle(crowd *workload.Crowd) {
	from, before, served := history.Now(), crowd.Confirmed(), crowd.Outstanding()
	if err := r.await("service between two faults", func() bool { return crowd.Confirmed() > before && served() }); err != nil {
		r.fail(err)
	}
	r.history.Record(history.Settled{Span: history.Span{From: from, To: history.Now()}})
}

// stage is what one fault works with.
type stage struct {
	*rig
	fault  fault
	random *rand.Rand
}

// note records the fault, which every fault must do once it knows its victims.
func (s *stage) note(format string, args ...any) {
	s.history.Record(history.Fault{At: history.Now(), Name: s.fault.name, Detail: fmt.Sprintf(format, args...)})
}

func (s *stage) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.random.Int64N(int64(most-least)+1))
}

func (s *stage) wait(least, most time.Duration) {
	select {
	case <-time.After(s.between(least, most)):
	case <-s.ctx.Done():
	}
}

// last lets a fault last, from well below an election timeout to several of them.
func (s *stage) last() { s.wait(50*time.Millisecond, 1800*time.Millisecond) }

// linger is last, but one time in some the fault outlasts the bound on a client's wait. Only then does it show whether
// the cluster serves without the fault's end.
func (s *stage) linger(oneIn int) {
	if s.random.IntN(oneIn) == 0 {
		s.outlastBound()
	} else {
		s.last()
	}
}

func (s *stage) outlastBound() {
	s.wait(check.ServedWithin+700*time.Millisecond, check.ServedWithin+1700*time.Millisecond)
}

// until waits for something that may not come about while faults are in force.
func (s *stage) until(limit time.Duration, met func() bool) {
	ctx, cancel := context.WithTimeout(s.ctx, limit)
	defer cancel()
	_ = testkit.Poll(ctx, pollInterval, met)
}

// split picks some members, more often than not with the leader among them, and gives the others too.
func (s *stage) split(count int) (picked, others []client.MemberID) {
	members := slices.Clone(s.members)
	s.random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	if i := slices.Index(members, s.leader()); s.random.IntN(2) == 0 && i >= 0 {
		members[0], members[i] = members[i], members[0]
	}
	return members[:count], members[count:]
}

func (s *stage) majority() int { return len(s.members)/2 + 1 }

// minority is the size of some minority.
func (s *stage) minority() int { return 1 + s.random.IntN(len(s.members)/2) }
