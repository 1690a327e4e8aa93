package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Call sends a message, and returns the replies that its hook offered to this session: none, one or
// several. The caller owns them. All other replies go to Receive.
//
// If the context ends after the message was queued, the error also matches ErrPending: the message is
// still delivered, so do not send it again, and its replies go to Receive.
func (s *Session) Call(ctx context.Context, msg []byte) ([][]byte, error) {
	if s.manualAcks {
		return nil, errors.New("a session with ManualAcks needs the replies' numbers, so use Send and Receive instead of Call")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	number, err := s.send(ctx, msg)
	if err != nil {
		return nil, err
	}
	c := &call{number: number, done: make(chan struct{})}
	s.calls.pending = append(s.calls.pending, c)
	s.mu.Unlock()
	select {
	case <-c.done:
	case <-ctx.Done():
	}
	s.mu.Lock()
	select {
	case <-c.done:
	default:
		s.failCall(c, fmt.Errorf("%w: %w (message %d)", ctx.Err(), ErrPending, number))
	}
	if c.err != nil {
		return nil, c.err
	}
	payloads := make([][]byte, c.replies.Count)
	for i := range payloads {
		_, payloads[i] = wire.SplitReply(c.replies.Next())
	}
	return payloads, nil
}

type call struct {
	number  uint64
	replies run.Run
	err     error
	done    chan struct{}
}

// progress says that all replies to messages up to applied are numbered lastReply or lower.
type progress struct{ applied, lastReply uint64 }

// calls are those that wait, in the order of their messages. The replies to one message are
// consecutive, so only the first call can be gathering any.
type calls struct {
	pending []*call
	// oldest is a progress report whose replies have not all arrived. Waiting for the latest alone could take for ever under a steady
	// backlog of replies.
	oldest progress
}

func (cs *calls) completeThrough(number uint64) {
	for len(cs.pending) > 0 && cs.pending[0].number <= number {
		close(cs.pending[0].done)
		cs.pending[0], cs.pending = nil, cs.pending[1:]
	}
}

// dispatch gives each reply to its call, or else to the inbox.
func (cs *calls) dispatch(replies run.Run, others *inbox) {
	for replies.Count > 0 && len(cs.pending) > 0 {
		one := run.Run{First: replies.First, Count: 1, Bytes: replies.Bytes}
		item := replies.Next()
		one.Bytes = one.Bytes[:run.Overhead+len(item)]
		cause, _ := wire.SplitReply(item)
		if first := cs.pending[0]; cause > first.number {
			cs.completeThrough(cause - 1)
		} else if cause == 0 && first.replies.Count > 0 {
			cs.completeThrough(first.number)
		}
		if len(cs.pending) == 0 || cs.pending[0].number != cause {
			others.add(one)
			continue
		}
		gathered := &cs.pending[0].replies
		gathered.First = one.First - uint64(gathered.Count)
		gathered.Count, gathered.Bytes = gathered.Count+1, append(gathered.Bytes, one.Bytes...)
	}
	others.add(replies)
}

func (cs *calls) advance(latest progress, received uint64) {
	if received >= cs.oldest.lastReply {
		cs.completeThrough(cs.oldest.applied)
		cs.oldest = latest
	}
	if received >= latest.lastReply {
		cs.completeThrough(latest.applied)
	}
}

// failCall hands what the call has gathered to Receive. That keeps the order, since no later reply
// has arrived: one would have completed the call.
func (s *Session) failCall(c *call, err error) {
	s.calls.pending = slices.DeleteFunc(s.calls.pending, func(other *call) bool { return other == c })
	s.inbox.add(c.replies)
	s.arrived.broadcast()
	c.err = err
	close(c.done)
}

// failCallsAfter fails the calls whose messages are above a number, since the session has ended.
func (s *Session) failCallsAfter(number uint64) {
	pending := s.calls.pending
	kept := 0
	for kept < len(pending) && pending[kept].number <= number {
		kept++
	}
	s.calls.pending = nil
	for _, c := range pending[kept:] {
		s.failCall(c, s.endError())
	}
	s.calls.pending = pending[:kept]
}
