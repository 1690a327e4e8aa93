package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type (
	// Cursor is a place in a stream. See [lockstep.Cursor].
	Cursor = lockstep.Cursor
	// Event is one message that the service has published. See [lockstep.Event].
	Event = lockstep.Event
)

// TrimmedError means that no replica that could be reached has the next event any more. It matches ErrTrimmed.
type TrimmedError struct {
	// Oldest is the first place after the gap.
	Oldest Cursor
}

func (e *TrimmedError) Error() string {
	return fmt.Sprintf("%v; the oldest cursor after them is %v", ErrTrimmed, e.Oldest)
}

// Is matches ErrTrimmed.
func (e *TrimmedError) Is(target error) bool { return target == ErrTrimmed }

// Subscription is a stream's events, in order and without gaps, from one replica after another. One goroutine
// may receive, and any may call Close.
type Subscription struct {
	stop     context.CancelCauseFunc
	listener *listener
	// arrived passes verified chunks. Two buffers take turns, so a send also says that the other is free.
	arrived chan []byte
	// done is closed when the fetcher has ended, and err says why.
	done chan struct{}
	err  error

	// These are the receiver's. cursor is after the last event received.
	cursor Cursor
	chunk  stream.Chunk
	rest   []byte
}

// fetcher is the goroutine behind a subscription.
type fetcher struct {
	replicas *replicaFinder
	name     string
	// cursor is after the last event that has arrived, and chunks holds those that have not been passed on.
	cursor        Cursor
	chunks, spare []byte
	// seen is the chunk of that event, without its events. The next replica compares its own with it.
	seen stream.Chunk
}

// Subscribe reads a stream from a cursor on. It returns once a replica has agreed to serve it, and the context
// bounds only that. A stream that has no events yet is waited for.
//
// Here and later, the errors are a *TrimmedError, ErrOtherIncarnation, ErrDenied, and ErrUnavailable after
// Config.ReconnectTimeout. Each ends the subscription.
func Subscribe(ctx context.Context, config Config, name string, after Cursor) (*Subscription, error) {
	if after.Incarnation == 0 && after.Number != 0 {
		return nil, errors.New("the cursor has no incarnation; store the whole cursor, and not only its number")
	}
	if err := stream.CheckName(name); err != nil {
		return nil, err
	}
	replicas, err := newReplicaFinder(config)
	if err != nil {
		return nil, err
	}
	f := &fetcher{replicas: replicas, name: name, cursor: after}
	c, err := replicas.search(ctx, f.begin)
	if err != nil {
		replicas.close()
		return nil, err
	}
	replicas.connector.listen()
	s := &Subscription{listener: replicas.connector.listener, arrived: make(chan []byte), done: make(chan struct{}), cursor: Cursor{Incarnation: f.cursor.Incarnation, Number: after.Number}}
	var life context.Context
	life, s.stop = context.WithCancelCause(context.Background())
	go func() {
		defer close(s.done)
		defer replicas.connector.close()
		s.err = f.run(life, c, s.arrived)
	}()
	return s, nil
}

func (f *fetcher) begin(c *replicaConn) error {
	if f.cursor.Incarnation != 0 && f.cursor.Incarnation != uint64(c.incarnation) {
		return fmt.Errorf("%w: the cursor is of %016x, and %s of %016x", ErrOtherIncarnation, f.cursor.Incarnation, c.Address, uint64(c.incarnation))
	}
	request := wire.Subscribe{Stream: f.name, After: f.cursor.Number, SeenPosition: f.seen.Entry, SeenTime: f.seen.Time}
	err := f.take(c.ask(new(wire.Encoder).Subscribe(request), schema.BodyEvents))
	if err == nil {
		f.cursor.Incarnation = uint64(c.incarnation)
	}
	return err
}

func (f *fetcher) take(frame wire.Frame, err error) error {
	if err != nil {
		return err
	}
	chunks, last, err := frame.Events(f.cursor.Number)
	if err != nil {
		return err
	}
	f.chunks, f.cursor.Number = append(f.chunks, chunks...), last
	for chunk := []byte(nil); len(chunks) > 0; {
		chunk, chunks = stream.Split(chunks)
		header := stream.Peek(chunk)
		f.seen = stream.Chunk{Entry: header.Entry, Time: header.Time}
	}
	return nil
}

func (f *fetcher) run(ctx context.Context, c *replicaConn, to chan<- []byte) (err error) {
	for err == nil {
		_ = c.attempt(ctx, func(c *replicaConn) error { return f.follow(ctx, c, to) }) // whatever it was, the search meets it again if it lasts
		f.replicas.demote(c.Address)
		c, err = f.replicas.search(ctx, f.begin)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// follow reads no further while the receiver has a buffer and another waits, so TCP holds the replica back.
func (f *fetcher) follow(ctx context.Context, c *replicaConn, to chan<- []byte) error {
	for {
		if len(f.chunks) > 0 {
			select {
			case to <- f.chunks:
				f.chunks, f.spare = f.spare[:0], f.chunks
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := f.take(c.await(schema.BodyEvents)); err != nil {
			return err
		}
	}
}

// Receive returns the next event, whose payload the caller owns. If the context ends, the subscription goes on.
func (s *Subscription) Receive(ctx context.Context) (Event, error) {
	var one [1]Event
	if _, err := s.ReceiveBatch(ctx, one[:]); err != nil {
		return Event{}, err
	}
	one[0].Payload = slices.Clone(one[0].Payload)
	return one[0], nil
}

// ReceiveBatch waits for an event, and returns it with those that are ready behind it, as many as fit the
// capacity of into. The payloads are valid only until the next receive. A batch may end within a cause.
func (s *Subscription) ReceiveBatch(ctx context.Context, into []Event) ([]Event, error) {
	into = slices.Grow(into[:0], 1)
	if s.chunk.Events.Count == 0 && len(s.rest) == 0 {
		select {
		case s.rest = <-s.arrived:
		case <-s.done:
			return into, s.err
		case <-ctx.Done():
			return into, ctx.Err()
		}
	}
	for len(into) < cap(into) && (s.chunk.Events.Count > 0 || len(s.rest) > 0) {
		if s.chunk.Events.Count == 0 {
			var chunk []byte
			chunk, s.rest = stream.Split(s.rest)
			s.chunk = stream.Peek(chunk)
		}
		// The first chunk from a replica may start before the cursor.
		if e := s.chunk.Next(lockstep.Incarnation(s.cursor.Incarnation)); e.Cursor.Number > s.cursor.Number {
			into, s.cursor = append(into, e), e.Cursor
		}
	}
	return into, nil
}

// Close ends the subscription. A receive then returns ErrClosed, once the events in hand are used up.
func (s *Subscription) Close() {
	s.stop(fmt.Errorf("%w: Close was called on the subscription", ErrClosed))
	<-s.done
	s.listener.drain(context.Background())
}
