package servicetest

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/service"
)

// TB is the part of testing.TB that a Cluster uses. Fatalf must not return.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Options have usable zero values.
type Options struct {
	// Time is cluster time at the start. The default is noon UTC on 2 January 2030.
	Time time.Time
	// Seed starts Cluster.Rand.
	Seed uint64
	// Limits that are zero have a node's defaults.
	Limits Limits
	// AppVersion is the one at which the cluster is founded. The default is the service's newest.
	AppVersion uint32
	// NoTwin runs the original alone, with no snapshot but those that the test asks for. It is for a state so
	// large that saving it at every step takes too long.
	NoTwin bool
}

type (
	// Limits bound the replicated state. See [lockstep.Limits].
	Limits = lockstep.Limits
	// Event is one message that the service has published. See [lockstep.Event].
	Event = lockstep.Event
)

// Answer is what a query returns.
type Answer struct {
	// Payload is the answer's bytes.
	Payload []byte
	// Cursors has, for each stream that the service named, how many of its events the answer reflects.
	Cursors map[string]uint64
}

const (
	members = 3
	// maxEntriesAtOnce ends a wait for a service that always has more to do.
	maxEntriesAtOnce = 100_000
)

// Cluster stands in for the consensus module and the clients. It is for one goroutine.
type Cluster struct {
	t       TB
	options Options
	*replicas

	// steps counts the test's calls, and describeStep describes the latest.
	steps        int
	describeStep func() string

	now    int64
	term   service.Term
	number uint64

	// sessions are those that the agent holds, in id order.
	sessions    []*Session
	lastSession service.SessionID
	connects    uint64
	events      map[string][]Event
}

// Start founds a cluster: the service gets OnStart, OnInit and OnNewLeadershipTermEvent. The factory is called
// many times, and must return a new service each time.
func Start(t TB, factory func() service.ClusteredService, options Options) *Cluster {
	t.Helper()
	start := cmp.Or(options.Time.UTC(), time.Date(2030, time.January, 2, 12, 0, 0, 0, time.UTC))
	c := &Cluster{t: t, options: options, now: start.UnixNano(), events: map[string][]Event{}}
	c.step(func() string { return "the start" })
	if c.now <= 0 || !c.Time().Equal(start) {
		c.check(fmt.Errorf("cluster time is between 1970 and 2262, and Options.Time is %v", start))
	}
	var err error
	c.replicas, err = startReplicas(factory, !options.NoTwin)
	c.check(err)
	_, newest := c.Service().AppVersions()
	c.options.AppVersion = cmp.Or(options.AppVersion, newest)
	c.check(c.elect())
	return c
}

// Time is cluster time. Only Advance, Failover and Restart move it.
func (c *Cluster) Time() time.Time { return time.Unix(0, c.now).UTC() }

// Service is the original instance, for the test to read. Restart replaces it.
func (c *Cluster) Service() service.ClusteredService { return c.original.spy.ClusteredService }

// Events returns all that has been published to a stream.
func (c *Cluster) Events(stream string) []Event { return slices.Clone(c.events[stream]) }

// Advance moves time on. Each timer on the way fires at its own deadline, and the service gets all its messages
// to itself, so Advance(0) lets it finish what it has begun.
func (c *Cluster) Advance(d time.Duration) {
	c.t.Helper()
	c.step(func() string { return fmt.Sprintf("time advances by %v", d) })
	c.check(c.runUntil(c.after(d)))
}

// Failover starts a new leader's term after an outage, during which no timer has fired. Sessions carry on.
func (c *Cluster) Failover(outage time.Duration) {
	c.t.Helper()
	c.step(func() string { return fmt.Sprintf("a failover that takes %v", outage) })
	c.now = c.after(outage)
	c.check(c.elect())
}

// Activate puts a higher application version in force, as "lockstep version activate" does.
func (c *Cluster) Activate(version uint32) {
	c.t.Helper()
	c.step(func() string { return fmt.Sprintf("application version %d is activated", version) })
	if active := c.original.link.Progress().AppVersion; version <= active {
		c.check(fmt.Errorf("version %d is in force, and versions only go up", active))
	}
	c.check(c.commit(batch.Batch{Action: batch.ClusterActionRequest{Action: schema.ActionActivate, AppVersion: version}}))
}

// Snapshot takes the snapshot from which Restart starts, and returns what OnTakeSnapshot wrote.
func (c *Cluster) Snapshot() []byte {
	c.t.Helper()
	c.step(func() string { return "a snapshot" })
	written, err := c.snapshot()
	c.check(err)
	return written
}

// Restart is a Failover before which the original is replaced: a new instance loads the last Snapshot, if
// there is one, and replays the log from there. It must do at each entry what the old one did.
func (c *Cluster) Restart(outage time.Duration) {
	c.t.Helper()
	c.step(func() string { return "a restart" })
	c.now = c.after(outage)
	c.check(c.restart())
	c.check(c.elect())
}

// Query returns the service's answer, or the error that a client would get. A panic in OnQuery fails the test.
func (c *Cluster) Query(q service.Query) (Answer, error) {
	c.t.Helper()
	c.step(func() string { return "the query " + excerpt(string(q.Request), 0) })
	c.check(c.checkSize(q.Request))
	answer, err := c.query(q)
	c.check(err)
	if answer.Error != "" {
		return Answer{}, errors.New(answer.Error)
	}
	return Answer{Payload: answer.Payload, Cursors: answer.Cursors}, nil
}

func (c *Cluster) step(describe func() string) { c.steps, c.describeStep = c.steps+1, describe }

func (c *Cluster) check(err error) {
	if err != nil {
		c.t.Helper()
		c.t.Fatalf("servicetest: step %d, %s: %v", c.steps, c.describeStep(), err)
		panic("servicetest: Fatalf has returned")
	}
}

func (c *Cluster) checkSize(msg []byte) error {
	if limit := c.config().Limits.MaxMessageBytes; int64(len(msg)) > limit {
		return fmt.Errorf("no client can send %d bytes: the limit is %d", len(msg), limit)
	}
	return nil
}

func (c *Cluster) after(d time.Duration) int64 {
	c.t.Helper()
	if d < 0 || int64(d) > math.MaxInt64-c.now {
		c.check(errors.New("cluster time cannot go back, or past the year 2262"))
	}
	return c.now + int64(d)
}

func (c *Cluster) elect() error {
	c.term, c.number = c.term+1, 0
	return c.commit(batch.Batch{Leadership: &batch.NewLeadershipTerm{
		Leader: service.MemberID(c.term-1)%members + 1, Seed: c.options.Seed, Limits: batch.WithDefaults(c.options.Limits),
		AppVersion: c.options.AppVersion,
	}})
}

// runUntil makes an entry for each deadline, as a leader does, and a last one at the given time.
func (c *Cluster) runUntil(end int64) error {
	for entries := 0; entries < maxEntriesAtOnce; entries++ {
		next := end
		if p := c.original.link.Progress(); p.HasTimer && p.Deadline <= end {
			next = max(p.Deadline, c.now)
		} else if c.now == end {
			return nil
		}
		if next > c.now {
			c.now, entries = next, 0
		}
		if err := c.commit(batch.Batch{}); err != nil {
			return err
		}
	}
	return fmt.Errorf("after %d entries at %v, the service still has a message to itself or a timer that is due", maxEntriesAtOnce, c.Time())
}

// commit applies one entry, with the clients' acks of all that they have been sent.
func (c *Cluster) commit(b batch.Batch) error {
	b.Term, b.Number, b.Time = c.term, c.number, c.now
	c.number++
	if b.Leadership == nil && b.Action.Action == schema.ActionNone {
		c.addAcks(&b)
	}
	if err := c.apply(&b); err != nil {
		return err
	}
	for _, e := range c.original.events {
		c.events[e.stream] = append(c.events[e.stream], e.Event)
	}
	c.deliver()
	return nil
}
