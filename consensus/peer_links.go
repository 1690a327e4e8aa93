package consensus

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// A lasting conversation is dialled again after ever longer pauses, or as soon as its peer is heard of.
const firstRedial, slowestRedial = 10 * time.Millisecond, 250 * time.Millisecond

// talk is one conversation. It returns when its context ends, or its connection does.
type talk func(ctx context.Context, with ids.Member, peer io.ReadWriter) error

// peerLinks keeps a conversation on each of some topics going with every other member.
type peerLinks struct {
	replica *Replica
	self    ids.Member
	talks   map[topic]talk

	mu sync.Mutex
	// arrival, unless it is nil, is closed when a peer next dials this node.
	arrival chan struct{}
}

// run follows the membership, and tells changed of each.
func (p *peerLinks) run(ctx context.Context, changed func(members.Membership)) {
	var running sync.WaitGroup
	defer running.Wait()
	for ends := map[ids.Replica]context.CancelFunc{}; ctx.Err() == nil; {
		members, replaced := p.replica.Engine.Membership()
		changed(members)
		for replica, end := range ends {
			if !members.Has(replica) {
				end()
				delete(ends, replica)
			}
		}
		for replica := range members.Votes {
			if ends[replica] != nil || replica.IsInvitation() || replica.Member() == p.self {
				continue
			}
			var life context.Context
			life, ends[replica] = context.WithCancel(ctx)
			for about := range p.talks {
				running.Go(func() { p.keep(life, replica.Member(), about) })
			}
		}
		select {
		case <-ctx.Done():
		case <-replaced:
		}
	}
}

func (p *peerLinks) keep(ctx context.Context, with ids.Member, about topic) {
	for wait := firstRedial; ctx.Err() == nil; wait = min(2*wait, slowestRedial) {
		arrival, dialled := p.nextArrival(), time.Now()
		// Whatever has ended it, the transport has logged what an operator needs to know.
		_ = p.replica.Transport.Exchange(ctx, with, onTopic(about, func(peer io.ReadWriter) error { return p.talks[about](ctx, with, peer) }))
		if time.Since(dialled) > slowestRedial {
			wait = firstRedial
		}
		pause(ctx, firstRedial)
		select {
		case <-ctx.Done():
		case <-arrival:
		case <-time.After(wait - firstRedial):
		}
	}
}

func (p *peerLinks) nextArrival() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.arrival == nil {
		p.arrival = make(chan struct{})
	}
	return p.arrival
}

func (p *peerLinks) arrived() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.arrival != nil {
		close(p.arrival)
		p.arrival = nil
	}
}

// oneWay is a talk that only writes. It ends as soon as the peer has gone, so that the last thing written, which may
// have been lost, is soon written again.
func oneWay(write func(context.Context, ids.Member, io.Writer) error) talk {
	return func(ctx context.Context, with ids.Member, peer io.ReadWriter) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() { // until the connection is closed, which follows the return
			defer cancel()
			// The peer never writes, so only its going ends a read before the deadline.
			for err := os.ErrDeadlineExceeded; errors.Is(err, os.ErrDeadlineExceeded); {
				_, err = peer.Read(make([]byte, 1))
			}
		}()
		return write(ctx, with, peer)
	}
}
