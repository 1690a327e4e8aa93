package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// idleConnections are kept from one request to the next.
const idleConnections = 16

// Reader asks any replica for what takes no log entry. It needs no session. Any number of goroutines may use
// it at once; each request that is under way has a connection of its own. A request that a replica cannot
// serve goes to the next, until Config.ReconnectTimeout.
type Reader struct {
	replicas *replicaFinder

	mu     sync.Mutex
	idle   []*replicaConn
	closed bool
}

// Answer is the service's answer to a query. The caller owns it.
type Answer struct {
	// Payload is the answer's bytes.
	Payload []byte
	// Position and Time are those of the last entry that the answer reflects.
	Position Position
	Time     time.Time
	// Cursors has, for each stream that the service named, the place after the last event that the answer reflects.
	Cursors map[string]Cursor
}

// NewReader checks the config. It connects when it is first used, and must be closed.
func NewReader(config Config) (*Reader, error) {
	replicas, err := newReplicaFinder(config)
	if err != nil {
		return nil, err
	}
	replicas.connector.listen()
	return &Reader{replicas: replicas}, nil
}

// Query calls the service's OnQuery with a request of up to 64 KiB. The answer reflects every message that
// was applied anywhere before the call, so it needs a leader. An error of the service's matches ErrQuery.
func (r *Reader) Query(ctx context.Context, request []byte) (Answer, error) {
	return r.query(ctx, request, false)
}

// QueryStale is Query on whatever state a replica has. It needs no leader, and may be out of date by any
// amount, or older than the answer before it; Answer.Position tells.
func (r *Reader) QueryStale(ctx context.Context, request []byte) (Answer, error) {
	return r.query(ctx, request, true)
}

func (r *Reader) query(ctx context.Context, request []byte, stale bool) (answer Answer, err error) {
	if len(request) > wire.MaxQueryBytes {
		return Answer{}, fmt.Errorf("%w: it has %d bytes, and the limit for a query is %d", ErrTooLarge, len(request), wire.MaxQueryBytes)
	}
	encoded := new(wire.Encoder).Query(request, stale)
	var refused error
	err = r.do(ctx, func(c *replicaConn) error {
		frame, err := c.ask(encoded, schema.BodyAnswer)
		if err != nil {
			return err
		}
		a := frame.Answer()
		if a.Error != "" {
			refused = fmt.Errorf("%w: %s answered: %q", ErrQuery, c.Address, a.Error)
			return nil
		}
		answer = Answer{Payload: slices.Clone(a.Payload), Position: a.Position, Time: time.Unix(0, a.Time).UTC(), Cursors: map[string]Cursor{}}
		for name, number := range a.Cursors {
			answer.Cursors[name] = Cursor{Incarnation: uint64(c.incarnation), Number: number}
		}
		return nil
	})
	return answer, errors.Join(err, refused)
}

// CursorAt returns the place before a stream's first event at or after a time. If it has none yet, that is
// the stream's present end. If events from that time may have been trimmed, the error is a *TrimmedError.
func (r *Reader) CursorAt(ctx context.Context, name string, at time.Time) (cursor Cursor, err error) {
	if err := stream.CheckName(name); err != nil {
		return Cursor{}, err
	}
	// Sub saturates where UnixNano would wrap.
	encoded := new(wire.Encoder).Locate(name, int64(at.Sub(time.Unix(0, 0))))
	err = r.do(ctx, func(c *replicaConn) error {
		frame, err := c.ask(encoded, schema.BodyPlace)
		if err == nil {
			cursor = Cursor{Incarnation: uint64(c.incarnation), Number: frame.Place().After}
		}
		return err
	})
	return cursor, err
}

func (r *Reader) do(ctx context.Context, try func(*replicaConn) error) error {
	c, err := r.takeIdle()
	if err != nil {
		return err
	}
	if c != nil {
		if err := c.attempt(ctx, try); dial.Classify(err) == dial.Final {
			return err
		} else if err != nil {
			r.replicas.demote(c.Address)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				r.avoid(c.Address)
			}
			c = nil
		}
	}
	if c == nil {
		if c, err = r.replicas.search(ctx, try); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || len(r.idle) >= idleConnections {
		c.close()
	} else {
		r.idle = append(r.idle, c)
	}
	return nil
}

// avoid spares later requests the wait for a member that has just been found silent.
func (r *Reader) avoid(address string) {
	r.replicas.connector.discovery.recordAttempt(address, false)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idle = slices.DeleteFunc(r.idle, func(c *replicaConn) bool {
		if c.Address == address {
			c.close()
		}
		return c.Address == address
	})
}

// takeIdle returns nil if no connection is idle.
func (r *Reader) takeIdle() (c *replicaConn, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.idle); n > 0 {
		c, r.idle = r.idle[n-1], r.idle[:n-1]
	} else if r.closed {
		err = fmt.Errorf("%w: Close was called on the reader", ErrClosed)
	}
	return c, err
}

// Close ends the idle connections. Requests that are under way go on to their ends.
func (r *Reader) Close() {
	defer r.replicas.close()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.idle {
		c.close()
	}
	r.idle, r.closed = nil, true
}
