package cluster_test

import (
	"context"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// testDeadline ends a test that waits for what will never happen.
const testDeadline = 90 * time.Second

// rig is a cluster of recorders, with a disk and a clock that the test controls.
type rig struct {
	*clustertest.Cluster
	t   *testing.T
	ctx context.Context
	// deadline ends ctx. A sweep of many cases resets it for each.
	deadline *time.Timer
	// probes is filled before any node starts, since their goroutines read it. See rigOptions.joiners.
	probes map[cluster.MemberID]*probe

	// disk holds every member's directory. It may be replaced while all are stopped.
	disk vfs.FS
	// onDisk runs before each operation on a disk in memory, and may fail it.
	onDisk atomic.Pointer[func(errorfs.Op) error]
	// skew is added to every member's clock, and a probe's to one.
	skew atomic.Int64
	// reboots may be raised while members are stopped. Those that start then find that their machine went down.
	reboots   uint64
	scrubRest time.Duration
}

type rigOptions struct {
	nodes int
	// joiners is how many members will be added.
	joiners int
	tls     bool
	// scrubRest, if it is set, brings the background check of the files forward.
	scrubRest time.Duration
	// realDisk and realTime are for a test that is not run by testkit.RunSimulated. Both bring real sockets too.
	realDisk, realTime bool
	configure          func(*cluster.Config)
	// factory, if it is set, makes services in place of the recorders.
	factory func(cluster.MemberID) service.ClusteredService
}

// rigTB is how the rig's disk and clock reach the nodes.
type rigTB struct {
	testing.TB
	rig *rig
}

func (tb rigTB) Context() context.Context {
	r, env := tb.rig, environment.From(context.Background())
	env.SegmentBytes, env.ScrubRest = 16<<10, r.scrubRest
	env.Boot += r.reboots
	if r.disk != vfs.Default {
		env.FS = errorfs.Wrap(r.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if f := r.onDisk.Load(); f != nil {
				return (*f)(op)
			}
			return nil
		}))
	}
	return environment.With(tb.TB.Context(), env)
}

func startRig(t *testing.T, o rigOptions) *rig {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	r := &rig{t: t, ctx: ctx, deadline: time.AfterFunc(testDeadline, cancel), probes: map[cluster.MemberID]*probe{}, disk: vfs.NewCrashableMem(), scrubRest: o.scrubRest}
	t.Cleanup(func() { r.deadline.Stop() })
	if o.realDisk {
		r.disk = vfs.Default
	}
	for id := range cluster.MemberID(max(o.nodes, 3) + o.joiners) {
		r.probes[id+1] = new(probe)
	}
	if o.factory == nil {
		o.factory = func(id cluster.MemberID) service.ClusteredService { return &recorder{probe: r.probes[id]} }
	}
	r.Cluster = clustertest.StartEach(rigTB{t, r}, o.factory, clustertest.Options{Nodes: o.nodes, TLS: o.tls, Simulate: !o.realDisk && !o.realTime, Configure: func(c *cluster.Config) {
		id := c.ID
		c.Clock = func() time.Time { return time.Now().Add(time.Duration(r.skew.Load() + r.probes[id].skew.Load())) }
		if !o.realDisk {
			c.ElectionTimeout = 150 * time.Millisecond
		}
		if o.configure != nil {
			o.configure(c)
		}
	}})
	return r
}

// connect opens a connection, as a client would, for a test that speaks the protocol by hand. It needs a simulated rig.
func (r *rig) connect(address string) net.Conn {
	r.t.Helper()
	conn, err := r.ClientConfig().Dial(r.ctx, address)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(testDeadline)))
	return conn
}

func (r *rig) beforeDisk(f func(errorfs.Op) error) { r.onDisk.Store(&f) }

// advanceClock steps every member's clock and, unless all are stopped, has cluster time follow.
func (r *rig) advanceClock(d time.Duration) {
	r.t.Helper()
	r.skew.Add(int64(d))
	if len(r.Running()) > 0 {
		_, err := client.AcceptClock(r.ctx, r.ClientConfig())
		require.NoError(r.t, err)
	}
}

func (r *rig) await(what string, condition func() bool) {
	r.t.Helper()
	if testkit.Poll(r.ctx, 2*time.Millisecond, condition) != nil {
		for _, id := range r.Running() {
			r.t.Logf("%+v, error %v", r.Node(id).Status(), r.Node(id).Err())
		}
		r.t.Fatalf("gave up waiting until %s", what)
	}
}

// awaitEvent waits until every running member's journal has an event.
func (r *rig) awaitEvent(event string) {
	r.t.Helper()
	for _, id := range r.Running() {
		r.await("the journal has "+event, func() bool { return slices.Contains(r.probes[id].journal(), event) })
	}
}

// awaitReady lets a test make a member go wrong while it serves, and not in its replay.
func (r *rig) awaitReady(id cluster.MemberID) {
	r.t.Helper()
	r.await("the member is ready", func() bool { return r.Node(id).Status().Ready })
}

func (r *rig) others(id cluster.MemberID) []cluster.MemberID {
	return slices.DeleteFunc(r.Members(), func(other cluster.MemberID) bool { return other == id })
}

func (r *rig) follower() cluster.MemberID { return r.others(r.Leader())[0] }

// inDir reports whether a path is in one of a member's directories: log, images, raft or store.
func (r *rig) inDir(path string, id cluster.MemberID, dir string) bool {
	return strings.HasPrefix(path, filepath.Join(r.Dir(id), dir))
}

func (r *rig) send(s *client.Session, text string) {
	r.t.Helper()
	_, err := s.Send(r.ctx, []byte(text))
	require.NoError(r.t, err)
}

// expect receives the session's next replies.
func (r *rig) expect(s *client.Session, texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		reply, err := s.Receive(r.ctx)
		require.NoError(r.t, err)
		require.Equal(r.t, text, string(reply.Payload))
	}
}

// say sends each text, and expects its echo to be the next reply.
func (r *rig) say(s *client.Session, texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		r.send(s, text)
		r.expect(s, text)
	}
}

// abandon ends a client without a word to the cluster, provided that it has a message unapplied.
func abandon(s *client.Session) error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return s.Close(ctx)
}

func (r *rig) act(action func(context.Context, client.Config) (client.Position, error)) client.Position {
	r.t.Helper()
	position, err := action(r.ctx, r.ClientConfig())
	require.NoError(r.t, err)
	return position
}

// snapshot has every running member write an image at one position, and requires the same bytes of all.
func (r *rig) snapshot() {
	r.t.Helper()
	requested := r.act(client.Snapshot)
	var images []client.MemberStatus
	r.await("the members' newest images are at one position", func() bool {
		images = images[:0]
		for _, id := range r.Running() {
			images = append(images, r.Node(id).Status())
		}
		return !slices.ContainsFunc(images, func(s client.MemberStatus) bool {
			return s.ImagePosition < requested || s.ImagePosition != images[0].ImagePosition
		})
	})
	for _, s := range images {
		require.Equal(r.t, images[0].ImageDigest, s.ImageDigest, "the images of members %d and %d", images[0].ID, s.ID)
	}
}

// requireJournal also requires that the running members are identical in all else.
func (r *rig) requireJournal(events ...string) {
	r.t.Helper()
	r.snapshot()
	for _, id := range r.Running() {
		require.Equal(r.t, events, r.probes[id].journal(), "the journal of member %d", id)
	}
}

// gate holds up a hook.
type gate struct {
	reached atomic.Bool
	opened  chan struct{}
	open    func()
}

func (r *rig) newGate() *gate {
	g := &gate{opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	r.t.Cleanup(g.open)
	return g
}

func (g *gate) pass() {
	g.reached.Store(true)
	<-g.opened
}

// hang has a member's service wait at its next message until the gate opens.
func (r *rig) hang(id cluster.MemberID) *gate {
	g := r.newGate()
	r.probes[id].onMessage.Store(new(func(string) { g.pass() }))
	return g
}
