package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// replicaFinder looks for any member that can serve a read. Any goroutine may use it.
type replicaFinder struct {
	connector *connector
	wanted    ReplicaConfig
	// opening makes a connection's first frame, which Reading answers.
	opening func(cluster string) []byte
	// anywhere is set for a use so light that no locator is asked where it should go.
	anywhere bool

	mu      sync.Mutex
	cluster string
	// ranked is a locator's answer from the time rankedAt, and demoted is the member that failed last.
	ranked   []string
	rankedAt time.Time
	demoted  string
	// found is whether the cluster has answered before.
	found bool
	// latest is the highest incarnation that has answered. A member of a lower one is left over from before a restore.
	latest lockstep.Incarnation
}

// replicaConn is a reader's connection.
type replicaConn struct {
	*dial.Conn
	incarnation lockstep.Incarnation
}

// notServed is a member's answer that another must be tried.
type notServed struct {
	address string
	wire.Place
	incarnation lockstep.Incarnation
}

func (u *notServed) Error() string {
	switch u.Outcome {
	case schema.OutcomeTrimmed:
		return u.address + " has trimmed those events"
	case schema.OutcomeLacking:
		return u.address + " has yet to fetch those events from the other members"
	}
	return u.address + " has no leader, or is behind it"
}

func newReplicaFinder(config Config) (*replicaFinder, error) {
	c, err := newConnector(config)
	if err != nil {
		return nil, err
	}
	r := &replicaFinder{connector: c, wanted: config.Replica, cluster: config.Cluster}
	r.opening = func(cluster string) []byte { return new(wire.Encoder).Read(cluster) }
	return r, nil
}

// close waits a little for the listener.
func (r *replicaFinder) close() {
	r.connector.close()
	r.connector.listener.drain(context.Background())
}

func (r *replicaFinder) connect(ctx context.Context, address string) (*replicaConn, error) {
	r.mu.Lock()
	cluster := r.cluster
	r.mu.Unlock()
	conn, answer, err := r.connector.dialer.Open(ctx, address, r.opening(cluster))
	if err != nil {
		return nil, err
	}
	if answer.Kind != schema.BodyReading {
		return nil, errors.Join(answer.Unexpected(), conn.Close())
	}
	reading := answer.Reading()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest = max(r.latest, reading.Cluster.Incarnation)
	if reading.Cluster.Incarnation < r.latest {
		return nil, errors.Join(fmt.Errorf("%s is of an earlier incarnation than another member", address), conn.Close())
	}
	r.cluster, r.found = reading.Cluster.Name, true
	r.connector.discovery.recordGreeting(greeting{cluster: r.cluster, addresses: reading.Addresses, lasting: true})
	return &replicaConn{Conn: conn, incarnation: reading.Cluster.Incarnation}, nil
}

// search gives try a new connection to member after member, and returns the first on which it succeeds.
func (r *replicaFinder) search(ctx context.Context, try func(*replicaConn) error) (conn *replicaConn, _ error) {
	var ranked []string
	search := r.connector.newSearch("replica that can serve")
	search.Found = r.hasFound
	search.BeforeRound = func(ctx context.Context) (failures []dial.Failure, _ error) {
		ranked, failures = r.locate(ctx)
		return failures, nil
	}
	search.Addresses = func(ctx context.Context) []string { return r.candidates(ctx, ranked) }
	search.Try = func(ctx context.Context, address string) (err error) {
		conn, err = r.connect(ctx, address)
		if err == nil {
			err = conn.attempt(ctx, try)
		}
		if err != nil {
			r.demote(address)
		}
		return r.ignoreStaleAddress(ctx, address, err)
	}
	warned := false
	search.AfterRound = func(failures []dial.Failure) error {
		if last := failures[len(failures)-1].Err; errors.Is(last, errNoMatch) && !warned {
			warned = true
			r.connector.logger.Warn("no replica may serve the read, and the client will keep trying", "error", last)
		}
		if r.anywhere && !r.hasFound() {
			r.connector.learnMembers(failures)
		}
		return judgeReplicas(failures)
	}
	if err := search.Run(ctx); err != nil {
		return nil, err
	}
	r.clearDemotion()
	return conn, nil
}

func (r *replicaFinder) hasFound() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.found
}

func (r *replicaFinder) ignoreStaleAddress(ctx context.Context, address string, err error) error {
	if r.hasFound() {
		return err // it ends no search now
	}
	return r.connector.ignoreStaleAddress(ctx, address, err)
}

// mayServeLater reports whether a member has answered without saying which events it has.
func mayServeLater(f dial.Failure) bool {
	u, ok := errors.AsType[*notServed](f.Err)
	return (ok && u.Outcome == schema.OutcomeBehind) || dial.Classify(f.Err) == dial.Busy
}

// judgeReplicas returns an error if a round in which every member failed shows that what is asked for is gone.
func judgeReplicas(failures []dial.Failure) error {
	if slices.ContainsFunc(failures, mayServeLater) {
		return nil
	}
	var trimmed *TrimmedError
	for _, f := range failures {
		if u, ok := errors.AsType[*notServed](f.Err); ok && u.Outcome == schema.OutcomeTrimmed && (trimmed == nil || u.After < trimmed.Oldest.Number) {
			trimmed = &TrimmedError{Oldest: Cursor{Incarnation: uint64(u.incarnation), Number: u.After}}
		}
	}
	if trimmed != nil {
		return trimmed
	}
	for _, f := range failures {
		if errors.Is(f.Err, ErrOtherIncarnation) {
			return f.Err
		}
	}
	return nil
}

// attempt closes the connection if try fails, or if the context ends meanwhile.
func (c *replicaConn) attempt(ctx context.Context, try func(*replicaConn) error) error {
	keep := context.AfterFunc(ctx, c.close)
	err := try(c)
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		c.close()
	}
	return err
}

func (c *replicaConn) close() { _ = c.Close() }

// ask sends a request, and returns an answer of the wanted kind.
func (c *replicaConn) ask(request []byte, want schema.Body) (wire.Frame, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.Silence)); err != nil {
		return wire.Frame{}, err
	}
	if _, err := c.Write(request); err != nil {
		return wire.Frame{}, err
	}
	return c.await(want)
}

func (c *replicaConn) await(want schema.Body) (wire.Frame, error) {
	for {
		switch frame, err := c.Next(); {
		case err != nil:
			return frame, err
		case frame.Kind == schema.BodyPlace && frame.Place().Outcome != schema.OutcomeFound:
			return frame, &notServed{address: c.Address, Place: frame.Place(), incarnation: c.incarnation}
		case frame.Kind == want:
			return frame, nil
		case frame.Kind != schema.BodyWait:
			return frame, frame.Unexpected()
		}
	}
}
