package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// replicas looks for any member that can serve a read. Any goroutine may use it.
type replicas struct {
	dialer  *dialer
	wanted  ReplicaConfig
	timeout time.Duration
	// opening makes a connection's first frame, which Reading answers.
	opening func(cluster string) []byte
	// anywhere is set for a use so light that no locator is asked where it should go.
	anywhere bool

	mu      sync.Mutex
	cluster string
	// ranked is a locator's answer from the time placed, and demoted the member that failed last.
	ranked  []string
	placed  time.Time
	demoted string
	// found is whether the cluster has answered before. See finder.found.
	found bool
	// latest is the highest incarnation that has answered. A member of a lower one is left over from before a restore.
	latest ids.Incarnation
}

// replica is a reader's connection.
type replica struct {
	*link
	incarnation ids.Incarnation
}

// unserved is a member's word that another must be tried.
type unserved struct {
	address string
	wire.Place
	incarnation ids.Incarnation
}

func (u *unserved) Error() string {
	switch u.Outcome {
	case schema.OutcomeTrimmed:
		return u.address + " has trimmed those events"
	case schema.OutcomeLacking:
		return u.address + " has yet to fetch those events from the other members"
	}
	return u.address + " has no leader, or is behind it"
}

func newReplicas(c Config) (*replicas, error) {
	d, err := newDialer(c)
	if err != nil {
		return nil, err
	}
	r := &replicas{dialer: d, wanted: c.Replica, timeout: cmp.Or(c.ReconnectTimeout, defaultReconnectTimeout), cluster: c.Cluster}
	r.opening = func(cluster string) []byte { return new(wire.Encoder).Read(cluster) }
	return r, nil
}

// close waits a little for the listener.
func (r *replicas) close() {
	r.dialer.close()
	r.dialer.listener.drain(context.Background())
}

func (r *replicas) connect(ctx context.Context, address string) (*replica, error) {
	r.mu.Lock()
	cluster := r.cluster
	r.mu.Unlock()
	l, answer, err := r.dialer.ask(ctx, address, r.opening(cluster))
	if err != nil {
		return nil, err
	}
	if answer.Kind != schema.BodyReading {
		return nil, errors.Join(answer.Unexpected(), l.conn.Close())
	}
	reading := answer.Reading()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest = max(r.latest, reading.Cluster.Incarnation); reading.Cluster.Incarnation < r.latest {
		return nil, errors.Join(fmt.Errorf("%s is of an earlier incarnation than another member", address), l.conn.Close())
	}
	r.cluster, r.found = reading.Cluster.Name, true
	r.dialer.book.greeted(greeting{cluster: r.cluster, addresses: reading.Addresses, lasting: true})
	return &replica{link: l, incarnation: reading.Cluster.Incarnation}, nil
}

// search gives try a new connection to member after member, and returns the first on which it succeeds.
func (r *replicas) search(ctx context.Context, try func(*replica) error) (*replica, error) {
	for start, warned := time.Now(), false; ; {
		o := r.place(ctx)
		for address := r.next(ctx, o); address != "" && ctx.Err() == nil; address = r.next(ctx, o) {
			c, err := r.connect(ctx, address)
			if err == nil {
				if err = c.attempt(ctx, try); err == nil {
					r.served()
					return c, nil
				}
			}
			if isFinal(err) {
				return nil, err
			}
			r.demote(address)
			o.fail(address, r.excuse(ctx, address, err))
		}
		if len(o.tried) == 0 {
			o.fail("", r.dialer.noAddress())
		}
		waited, failures := time.Since(start), o.failures
		switch err := r.verdict(failures); {
		case ctx.Err() != nil:
			return nil, fmt.Errorf("%w while looking for a replica: %s", context.Cause(ctx), fmt.Sprint(failures))
		case err != nil:
			return nil, err
		case waited >= r.timeout:
			return nil, fmt.Errorf("%w: no replica could serve within %v: %s", ErrUnavailable, r.timeout, fmt.Sprint(errors.Join(failures...)))
		}
		if i := slices.IndexFunc(failures, isSecurityFault); i >= 0 && !warned {
			warned = true
			r.dialer.logger.Warn("cannot reconnect to a node, and will keep trying", "address", o.tried[i], "error", failures[i])
		}
		if last := failures[len(failures)-1]; errors.Is(last, errNoMatch) && !warned {
			warned = true
			r.dialer.logger.Warn("no replica may serve the read, and the client will keep trying", "error", last)
		}
		r.dialer.book.source.Refresh()
		dial.Pause(ctx, dial.Jitter(min(max(waited/10, minBusyPause), maxPause)))
	}
}

func isFinal(err error) bool {
	return refusedWith(err, schema.RefusalForbidden) || refusedWith(err, schema.RefusalMalformed)
}

// mayServeLater reports whether a member has answered without saying which events it has.
func mayServeLater(err error) bool {
	u, ok := errors.AsType[*unserved](err)
	return (ok && u.Outcome == schema.OutcomeBehind) || refusedWith(err, schema.RefusalBusy)
}

// verdict is what a round in which every member failed shows to be beyond waiting, or nil.
func (r *replicas) verdict(failures []error) error {
	var trimmed *TrimmedError
	for _, err := range failures {
		if u, ok := errors.AsType[*unserved](err); ok && u.Outcome == schema.OutcomeTrimmed && (trimmed == nil || u.After < trimmed.Oldest.Number) {
			trimmed = &TrimmedError{Oldest: Cursor{Incarnation: uint64(u.incarnation), Number: u.After}}
		}
	}
	if trimmed != nil && !slices.ContainsFunc(failures, mayServeLater) {
		return trimmed
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, err := range failures {
		stranger := isStranger(err) || isSecurityFault(err)
		if (errors.Is(err, ErrOtherIncarnation) && !slices.ContainsFunc(failures, mayServeLater)) || (stranger && !r.found) || isFinal(err) {
			return err
		}
	}
	return nil
}

// attempt closes the connection if try fails, or if the context ends meanwhile.
func (c *replica) attempt(ctx context.Context, try func(*replica) error) error {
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

func (c *replica) close() { _ = c.conn.Close() }

// ask sends a request, and returns an answer of the wanted kind.
func (c *replica) ask(request []byte, want schema.Body) (wire.Frame, error) {
	if err := c.conn.SetWriteDeadline(time.Now().Add(c.silence)); err != nil {
		return wire.Frame{}, err
	}
	if _, err := c.conn.Write(request); err != nil {
		return wire.Frame{}, err
	}
	return c.await(want)
}

func (c *replica) await(want schema.Body) (wire.Frame, error) {
	for {
		switch frame, err := c.next(); {
		case err != nil:
			return frame, err
		case frame.Kind == schema.BodyPlace && frame.Place().Outcome != schema.OutcomeFound:
			return frame, &unserved{address: c.address, Place: frame.Place(), incarnation: c.incarnation}
		case frame.Kind == want:
			return frame, nil
		case frame.Kind != schema.BodyWait:
			return frame, frame.Unexpected()
		}
	}
}
