package service

import "github.com/lockstep-rsm/lockstep/internal/control"

// consensusModuleProxy carries the agent's acks, answers and progress to the consensus module.
type consensusModuleProxy struct {
	link    *control.Link
	nextAck uint64
	queued  []control.Event
}

func (p *consensusModuleProxy) ack(kind control.AckKind, position LogPosition, err error) {
	p.send(control.ServiceAck{ID: p.nextAck, Position: position, Kind: kind, Err: err})
	p.nextAck++
}

func (p *consensusModuleProxy) progress(progress control.Progress, urgent bool) {
	p.link.SetProgress(progress, urgent)
}

// queue holds an event back until flush, so that it follows the outboxes that it speaks of.
func (p *consensusModuleProxy) queue(e control.Event) { p.queued = append(p.queued, e) }

// flush has the events sent once an entry is released.
func (p *consensusModuleProxy) flush(position LogPosition) {
	for _, e := range p.queued {
		p.link.Output.Hold(position, func() { p.send(e) })
	}
	clear(p.queued)
	p.queued = p.queued[:0]
}

func (p *consensusModuleProxy) send(e control.Event) {
	select {
	case p.link.Events <- e:
	case <-p.link.Closed:
	}
}
