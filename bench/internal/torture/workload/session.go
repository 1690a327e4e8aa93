package workload

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// session is a client.Session that records all that passes through it.
type session struct {
	*user
	inner *client.Session
	sent  uint64
	// rang is signalled when the session's alarm has fired.
	rang chan struct{}
	// end is set before drained is closed.
	end     error
	drained chan struct{}
}

// errWalkAway, from the function given to withSession, leaves the session to expire.
var errWalkAway = errors.New("the client walks away")

// withSession opens a session for use, receives its replies meanwhile, and closes it.
func (u *user) withSession(ctx context.Context, use func(*session) error) error {
	inner, err := u.dial(ctx, u.cluster)
	if err != nil {
		return err
	}
	u.record(Opened{Client: u.name, Session: inner.ID()})
	s := &session{user: u, inner: inner, rang: make(chan struct{}, 1), drained: make(chan struct{})}
	go s.receive()

	closing, abandon := context.WithCancel(ctx)
	defer abandon()
	err = use(s)
	if errors.Is(err, errWalkAway) {
		abandon()
		err = nil
	}
	s.close(closing)
	<-s.drained
	if closing.Err() != nil {
		return err
	}
	ended, gaveUp := endOf(inner, s.end)
	if gaveUp != nil {
		return gaveUp
	}
	u.record(ended)
	return err
}

func (u *user) dial(ctx context.Context, config client.Config) (*client.Session, error) {
	defer u.awaitWrite("a session")()
	return client.Dial(ctx, config)
}

// close drops the error, since Receive ends with the same news.
func (s *session) close(ctx context.Context) {
	defer s.awaitWrite("a close")()
	_ = s.inner.Close(ctx)
}

// endOf reads the last error of Receive. It is an error unless it was the cluster that ended the session.
func endOf(s *client.Session, last error) (Ended, error) {
	end, ok := errors.AsType[*client.ClosedError](last)
	if !ok || end.Err != nil {
		return Ended{}, fmt.Errorf("session %d gave up: %s", s.ID(), last.Error())
	}
	return Ended{Session: s.ID(), Cause: end.Reason.Cause, Applied: end.Applied, Unknown: end.Unknown, RepliesLost: end.RepliesLost}, nil
}

func (s *session) receive() {
	defer close(s.drained)
	for {
		var got client.Reply
		got, s.end = s.inner.Receive(context.Background())
		if s.end != nil {
			return
		}
		reply := decodeReply(got.Payload)
		s.record(Received{At: history.Now(), Session: s.inner.ID(), Reply: reply})
		if reply.Cause != 0 {
			s.answered.Store(true)
		}
		if reply.Op == OnTimer && reply.Value == alarmKey {
			select {
			case s.rang <- struct{}{}:
			default:
			}
		}
	}
}

func (s *session) next(r Request) []byte {
	s.sent++
	r.Number = s.sent
	s.record(Sent{At: history.Now(), Session: s.inner.ID(), Request: r})
	return r.encode()
}

func (s *session) send(ctx context.Context, r Request) error {
	defer s.awaitWrite("room to send")()
	_, err := s.inner.Send(ctx, s.next(r))
	return err
}

func (s *session) flush(ctx context.Context) error {
	defer s.awaitWrite("a flush")()
	err := s.inner.Flush(ctx)
	if err == nil {
		s.confirm(false)
	}
	return err
}

func (s *session) call(ctx context.Context, r Request) error {
	defer s.awaitWrite("a call")()
	replies, err := s.inner.Call(ctx, s.next(r))
	for _, payload := range replies {
		s.record(Received{At: history.Now(), Session: s.inner.ID(), Reply: decodeReply(payload), ByCall: true})
		s.answered.Store(true)
	}
	if err == nil {
		s.confirm(true)
	}
	return err
}

func (s *session) confirm(byCall bool) {
	s.record(Confirmed{Session: s.inner.ID(), Number: s.sent, ByCall: byCall})
	s.confirmed.Add(1)
}
