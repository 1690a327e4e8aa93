package core

import (
	"math"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/run"
)

// path drives a sequencer in simulated time. A batch waits for the link, is committed a round trip and a sync after
// it has left, and then waits for the service. Rates are in bytes a second.
type path struct {
	roundTrip, sync   time.Duration
	linkRate, service float64
	senders           []*sender

	now, linkFree, serviceFree time.Duration
	sequencer                  *sequencer
	underway                   []passage
	// These cover the second half of a run.
	longestQueue    time.Duration
	mostUncommitted int
	mostUnapplied   int
}

type passage struct {
	committed, applied time.Duration
	answers            []*sender
}

// sender floods with messages of a size, or sends one at a time, or one at every step.
type sender struct {
	size             int
	lone, everyStep  bool
	frame            run.Run
	connection       Connection
	sentAt           time.Duration
	awaiting         bool
	latencies        []time.Duration
	sequencedAtStart uint64
	// rate covers the second half of a run, as do the latencies.
	rate float64
}

func (c *sender) median() time.Duration {
	return slices.Sorted(slices.Values(c.latencies))[len(c.latencies)/2]
}

const pathStep = 100 * time.Microsecond

func (p *path) run(span time.Duration, senders ...*sender) *path {
	p.sequencer, p.senders = startedSequencer(), senders
	p.sequencer.pipeline.commitDelay = p.roundTrip + p.sync // as for the term's first batch
	connections := map[uint64]*Connection{}
	for i, c := range senders {
		c.connection.source = *newSource(lockstep.SessionID(i))
		connections[uint64(i)] = &c.connection
		var q run.Queue
		q.Append(c.size)
		for !c.lone && !c.everyStep && q.Size() < 64<<10 {
			q.Append(c.size)
		}
		c.frame = q.Take(math.MaxInt)
	}
	for ; p.now < span; p.now += pathStep {
		if p.now%SweepInterval == 0 {
			p.sequencer.scheduler.sweep(connections)
		}
		if p.now == span/2 {
			p.longestQueue, p.mostUncommitted, p.mostUnapplied = 0, 0, 0
			for _, c := range senders {
				c.sequencedAtStart, c.latencies = c.connection.source.sequenced, nil
			}
		}
		p.sequencer.pipeline.observe(p.now, p.roundTrip)
		p.arrive()
		p.send()
		p.propose()
	}
	for _, c := range senders {
		c.rate = float64(c.connection.source.sequenced-c.sequencedAtStart) / (span / 2).Seconds()
	}
	return p
}

func (p *path) arrive() {
	s := p.sequencer
	for len(p.underway) > 0 && p.underway[0].applied <= p.now {
		for _, c := range p.underway[0].answers {
			c.latencies, c.awaiting = append(c.latencies, p.now-c.sentAt), false
		}
		p.underway = p.underway[1:]
	}
	first := s.nextNumber - uint64(len(p.underway))
	s.applied(control.Progress{Term: s.term, NextBatch: first})
	for i := 0; i < len(p.underway) && p.underway[i].committed <= p.now; i++ {
		s.committed(first + uint64(i))
	}
}

func (p *path) send() {
	credit := min(windowBudget/len(p.senders), maxWindow)
	for _, c := range p.senders {
		from := &c.connection.source
		for !c.awaiting && from.messages.Size() < credit {
			p.sequencer.offer(from, c.frame, 0)
			c.sentAt, c.awaiting = p.now, c.lone
			if c.everyStep {
				break
			}
		}
	}
}

func (p *path) propose() {
	s := p.sequencer
	for entry := s.next(0); entry != nil; entry = s.next(0) {
		takes := func(rate float64) time.Duration { return time.Duration(float64(len(entry)) / rate * 1e9) }
		p.linkFree = max(p.linkFree, p.now) + takes(p.linkRate)
		next := passage{committed: p.linkFree + p.roundTrip + p.sync}
		p.serviceFree = max(p.serviceFree, next.committed) + takes(p.service)
		next.applied = p.serviceFree
		for _, r := range s.batch.Runs {
			if c := p.senders[r.Session]; c.lone {
				next.answers = append(next.answers, c)
			}
		}
		p.underway = append(p.underway, next)
		unapplied := 0
		for _, proposal := range s.inFlight {
			unapplied += len(proposal.entry)
		}
		p.longestQueue = max(p.longestQueue, p.linkFree-p.now)
		p.mostUncommitted, p.mostUnapplied = max(p.mostUncommitted, s.uncommitted()), max(p.mostUnapplied, unapplied)
	}
	s.out.Reset()
}
