package load

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// Generator makes one session's messages and judges their replies. Message and Check may run at the
// same time on two goroutines; neither runs beside itself.
type Generator interface {
	// Message returns message n. The first is 1. The bytes must stay unchanged until the next call. It is
	// called again for the same n after back pressure.
	Message(n uint64) []byte
	// Check judges a reply to message n, and says whether it is the last that the message causes. Each
	// message must cause at least one. For a reply that none of the session's messages caused, n is 0.
	// The reply is borrowed.
	Check(n uint64, reply []byte) (last bool, err error)
}

// Session is the part of a *client.Session that a run uses.
type Session interface {
	Send(ctx context.Context, msg []byte) (uint64, error)
	TrySend(msg []byte) (uint64, error)
	ReceiveBatch(ctx context.Context, into []client.Reply) ([]client.Reply, error)
	Close(ctx context.Context) error
}

// Source is a session on which nothing has been sent, and its generator.
type Source struct {
	Session
	Generator
}

// stream is a source in use. The goroutine that sends owns sent; the one that receives owns the rest.
type stream struct {
	Source
	// ctx is the stream's own, or thousands of waiting sessions would contend for one channel.
	ctx    context.Context
	cancel context.CancelFunc
	index  int
	sent   uint64

	batch []client.Reply
	// replies counts those checked, and answered the messages that have had their last.
	replies, answered uint64
}

// receive looks at the context itself, since a session that always has a reply ready never would.
func (s *stream) receive() (err error) {
	err = s.ctx.Err()
	if err == nil {
		s.batch, err = s.ReceiveBatch(s.ctx, s.batch)
	}
	return err
}

// check judges the batch that receive fetched.
func (s *stream) check() error {
	for i := range s.batch {
		reply := &s.batch[i]
		s.replies++
		if reply.Number != s.replies {
			return fmt.Errorf("reply %d arrived where reply %d was due", reply.Number, s.replies)
		}
		if reply.Cause != s.answered+1 && reply.Cause != 0 {
			return fmt.Errorf("reply %d answers message %d, where message %d was due", reply.Number, reply.Cause, s.answered+1)
		}
		last, err := s.Check(reply.Cause, reply.Payload)
		if err != nil {
			return fmt.Errorf("reply %d, to message %d: %w", reply.Number, reply.Cause, err)
		}
		if last && reply.Cause != 0 {
			s.answered++
		}
	}
	return nil
}

// finish closes and reads to the end of the session, so that a surplus reply is caught too.
func (s *stream) finish() error {
	err := s.Close(s.ctx)
	for err == nil {
		err = s.receive()
		if ended(err) {
			return nil
		} else if err == nil {
			err = s.check()
		}
	}
	return err
}

// ended reports whether err is the end of a session that this client closed and that lost nothing.
func ended(err error) bool {
	closed, ok := errors.AsType[*client.ClosedError](err)
	return ok && closed.Reason.Cause == client.ClosedByClient && !closed.RepliesLost
}

func (s *stream) balance() error {
	if s.answered != s.sent {
		return fmt.Errorf("%d messages were sent and %d answered", s.sent, s.answered)
	}
	return nil
}
