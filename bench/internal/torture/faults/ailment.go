package faults

import (
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// ailment makes a node's disk or its hooks slow. It outlasts a restart.
type ailment struct {
	// Hooks is set if it is those. Otherwise it is Dir within the data directory, or all of that if Dir is empty.
	Hooks bool
	Dir   string
	// Delay is added to each hook or sync. With none, they hang.
	Delay time.Duration
}

// changeAilments tells a node that runs, and any later run of it.
func (s *slot) changeAilments(change func([]ailment) []ailment) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := change(slices.Clone(s.program.Node.Ailments))
	s.program.Node.Ailments = now
	// An empty list must not reach a child as JSON's null.
	s.child.Load().instance.tell(order{Ailments: new(append([]ailment{}, now...))})
}

// sickness puts the ailments of one run of a node into effect. It is safe for concurrent use.
type sickness struct {
	dir  string
	disk testkit.SlowDisk

	mu     sync.Mutex
	active map[ailment]cure
}

// cure ends an ailment.
type cure struct {
	do   func()
	done chan struct{}
}

// set leaves alone those that are in effect already, so that nothing slips through a hang.
func (s *sickness) set(ailments []ailment) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range ailments {
		if _, known := s.active[a]; known {
			continue
		}
		c := cure{do: func() {}, done: make(chan struct{})}
		if !a.Hooks {
			c.do = s.disk.Delay(filepath.Join(s.dir, a.Dir), a.Delay)
		}
		s.active[a] = c
	}
	for a, c := range s.active {
		if !slices.Contains(ailments, a) {
			c.do()
			close(c.done)
			delete(s.active, a)
		}
	}
}

// slowHooks makes a service wait where it records a call, which is within each hook.
func (s *sickness) slowHooks(record history.Recorder) history.Recorder {
	return func(event any) {
		record(event)
		if _, inHook := event.(workload.Applied); !inHook {
			return
		}
		for delay, cured := range s.hookDelays() {
			var passed <-chan time.Time
			if delay > 0 {
				passed = time.After(delay)
			}
			select {
			case <-passed:
			case <-cured:
			}
		}
	}
}

func (s *sickness) hookDelays() map[time.Duration]<-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	delays := map[time.Duration]<-chan struct{}{}
	for a, c := range s.active {
		if a.Hooks {
			delays[a.Delay] = c.done
		}
	}
	return delays
}
