package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// sendBuffer is how many bytes of messages may be unwritten before Send waits. Those that are written and not yet
	// applied do not count: the leader's credit bounds them, and on a long link it lets there be more.
	sendBuffer = 2 << 20
	// receiveWindow is how many bytes of replies may be unreceived before the leader waits.
	receiveWindow = 2 << 20
	// closeWindow takes its place during Close, so that a program may send, close, and only then receive.
	closeWindow = 64 << 20
	// slabBytes is the size of the blocks from which Receive cuts the payloads that it gives away.
	slabBytes = 4 << 10
)

// SessionID names a session. See [lockstep.SessionID].
type SessionID = lockstep.SessionID

// Session is an ordered, exactly-once stream of messages to the service, and of its replies.
type Session struct {
	id          SessionID
	incarnation Incarnation
	manualAcks  bool
	connector   *connector
	// finder and hello belong to the goroutine that reconnects.
	finder leaderFinder
	hello  wire.Connect
	// abandon stops that goroutine, which closes done.
	abandon context.CancelCauseFunc
	done    chan struct{}

	mu sync.Mutex
	// unapplied keeps each message until the cluster has said that it is applied.
	unapplied       run.Queue
	written         uint64 // the last message that has left on any connection
	maxMessageBytes int
	applied         condition

	inbox    inbox
	received uint64 // the last reply that has arrived
	acked    uint64 // the last that the cluster may forget
	arrived  condition
	slab     []byte
	calls    calls

	connection *connection
	closing    bool
	// closed is the cluster's notice that the session has ended; replies may still be on their way.
	closed *wire.Closed
	// end is set when nothing more will arrive.
	end *ClosedError
}

// Dial opens a session, or takes over the one that config.Session names. It waits until the cluster has
// a leader that has applied that. The context bounds only this wait.
func Dial(ctx context.Context, config Config) (*Session, error) {
	connector, err := newConnector(config)
	if err != nil {
		return nil, err
	}
	wanted := config.Session
	s := &Session{connector: connector, finder: leaderFinder{connector: connector}, manualAcks: wanted.ManualAcks, done: make(chan struct{}), hello: wire.Connect{
		Cluster: ids.Cluster{Name: config.Cluster, Incarnation: wanted.Incarnation}, Name: wanted.Name, FirstReply: wanted.FirstReply,
		Timeouts: batch.Timeouts{Disconnect: wanted.DisconnectTimeout, Expiry: wanted.Timeout},
	}}
	_, _ = rand.Read(s.hello.Token[:]) // it never fails
	c, err := s.connect(ctx)
	if err != nil {
		connector.close()
		return nil, err
	}
	s.id, s.incarnation = s.hello.Session, s.hello.Cluster.Incarnation
	if l := connector.listener; l != nil {
		l.session = s.id
		l.notify(Notice{Kind: SessionOpened, Address: c.Address})
		connector.listen()
	}
	life, abandon := context.WithCancelCause(context.Background())
	s.abandon = abandon
	go func() {
		defer close(s.done)
		if config.Spin {
			defer config.shared().spin.Join()()
		}
		s.keepConnected(life, c)
	}()
	return s, nil
}

// ID is the id by which the service knows the session.
func (s *Session) ID() SessionID { return s.id }

// Send queues a copy of a message and returns its number; the first is 1. It waits only under back
// pressure. After an error the message has not been sent.
func (s *Session) Send(ctx context.Context, msg []byte) (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.send(ctx, msg)
}

// TrySend is Send, but returns ErrBackPressure instead of waiting.
func (s *Session) TrySend(msg []byte) (uint64, error) {
	s.mu.Lock()
	number, err := s.trySend(msg)
	s.mu.Unlock()
	return number, err
}

func (s *Session) send(ctx context.Context, msg []byte) (uint64, error) {
	for err := ctx.Err(); ; err = s.applied.wait(ctx, &s.mu) {
		if err != nil {
			return 0, err
		}
		if number, err := s.trySend(msg); err == nil || !errors.Is(err, ErrBackPressure) {
			return number, err
		}
	}
}

func (s *Session) trySend(msg []byte) (uint64, error) {
	switch {
	case s.ended():
		return 0, s.endError()
	case s.closing:
		return 0, fmt.Errorf("the session is being %w", ErrClosed)
	case len(msg) > s.maxMessageBytes:
		return 0, fmt.Errorf("%w: it has %d bytes, and the cluster's limit is %d", ErrTooLarge, len(msg), s.maxMessageBytes)
	case s.unapplied.SizeAfter(s.connection.cursor) >= sendBuffer:
		return 0, ErrBackPressure
	}
	copy(s.unapplied.Append(len(msg)), msg)
	if s.connection.parked {
		s.connection.send(s, len(msg))
	}
	return s.unapplied.Last(), nil
}

// Flush waits until every message sent before it has been applied.
func (s *Session) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for last := s.unapplied.Last(); s.unapplied.Head().Number < last; {
		if s.ended() {
			return s.endError()
		}
		if err := s.applied.wait(ctx, &s.mu); err != nil {
			return err
		}
	}
	return nil
}

// Receive returns the next reply, whose payload the caller owns. Once the session has ended it returns
// the replies that are left, and then a ClosedError, which matches io.EOF only after a clean Close.
func (s *Session) Receive(ctx context.Context) (Reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitReply(ctx); err != nil {
		return Reply{}, err
	}
	var one [1]Reply
	s.inbox.take(one[:])
	reply := one[0]
	size := len(reply.Payload)
	if size > len(s.slab) {
		s.slab = make([]byte, max(size, slabBytes))
	}
	copy(s.slab, reply.Payload)
	reply.Payload, s.slab = s.slab[:size:size], s.slab[size:]
	s.connection.grant(s)
	return reply, nil
}

// ReceiveBatch waits for a reply, and returns it with those that are ready behind it, as many as fit
// the capacity of into. The payloads are valid only until the next Receive or ReceiveBatch.
func (s *Session) ReceiveBatch(ctx context.Context, into []Reply) ([]Reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	into = into[:0]
	if err := s.awaitReply(ctx); err != nil {
		return into, err
	}
	into = slices.Grow(into, 1)
	into = into[:s.inbox.take(into[:cap(into)])]
	s.connection.grant(s)
	return into, nil
}

func (s *Session) awaitReply(ctx context.Context) error {
	for s.inbox.size == 0 {
		if s.end != nil || s.hasEverything() {
			return s.endError()
		}
		if err := s.arrived.wait(ctx, &s.mu); err != nil {
			return err
		}
	}
	s.inbox.refill()
	return nil
}

// Close waits until every message has been applied, and ends the session. All remaining replies stay
// available to Receive. It returns nil if no message and no reply was lost, whoever ended the session.
// If 64 MiB of replies pile up before the last message has been applied, it waits for a receive, and without one the
// cluster ends the session as a slow consumer.
// With manual acks it also waits until every reply is acked, so go on receiving meanwhile.
// If the context ends first, the session is abandoned, and expires on the cluster.
func (s *Session) Close(ctx context.Context) error {
	s.mu.Lock()
	s.closing = true
	s.applied.broadcast()
	s.connection.wakeWriter()
	s.mu.Unlock()
	select {
	case <-s.done:
	case <-ctx.Done():
		s.abandon(ctx.Err())
		<-s.done
	}
	s.connector.listener.drain(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.end.RepliesLost || s.end.Applied < s.unapplied.Last() {
		return s.endError()
	}
	return nil
}

// ended reports whether no more messages can be applied.
func (s *Session) ended() bool { return s.end != nil || s.closed != nil }

func (s *Session) endError() *ClosedError {
	if s.end != nil {
		return new(*s.end)
	}
	return &ClosedError{Reason: s.closed.Reason, Applied: s.closed.Applied, RepliesLost: losesReplies(s.closed.Reason.Cause)}
}

func losesReplies(cause CloseCause) bool { return cause == SlowConsumer || cause == ReplyTooLarge }

// Format prints the session's id, whatever the verb, since its fields hold its token.
func (s *Session) Format(f fmt.State, _ rune) {
	_, _ = io.WriteString(f, fmt.Sprint("session ", s.ID()))
}
