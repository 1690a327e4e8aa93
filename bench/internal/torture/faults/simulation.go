package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/promise"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// latencies are those of a seed's network, from a rack to a region.
var latencies = []time.Duration{200 * time.Microsecond, time.Millisecond, 2 * time.Millisecond, 5 * time.Millisecond}

// Simulate tortures a cluster in this process, in simulated time. It returns an error only if it could not be carried
// out. A panic of a node's, or a run that hangs, ends the process.
func Simulate(t *testing.T, o Options) (check.Verdict, error) {
	deck, err := faultsNamed(o.Faults, true)
	if err != nil {
		return check.Verdict{}, err
	}
	return simulate(t, o, deck)
}

func simulate(t *testing.T, o Options, deck []fault) (_ check.Verdict, err error) {
	var r *rig
	var sim *simulation
	elapsed, leaked := testkit.Simulate(t, o.Duration+10*max(o.Patience, check.Patience), func(*testing.T) {
		network := testkit.NewMemoryNetwork(latencies[o.Seed%uint64(len(latencies))])
		sim = &simulation{network: network, disks: map[client.MemberID]*testkit.Disk{}, taps: map[client.MemberID]*promise.Tap{}, pasts: map[*slot][]any{}}
		r = newRig(context.Background(), sim, network, o)
		sim.history = r.history
		err = r.run(deck, simulatedPace)
	})
	if err != nil {
		return check.Verdict{}, err
	}
	if leaked != "" {
		r.history.Record(history.Violation{Check: "goroutines", Text: "some were left when all nodes and clients had ended"})
	}
	verdict := r.judge()
	verdict.Simulated = elapsed
	if len(verdict.Violations) == 0 {
		return verdict, nil
	}
	if verdict.Kept, err = o.MakeDir(); err != nil {
		return verdict, err
	}
	if leaked != "" {
		err = os.WriteFile(filepath.Join(verdict.Kept, "goroutines"), []byte(leaked), 0o600)
	}
	for _, disk := range sim.disks {
		_, cloneErr := vfs.Clone(disk.Mount(nil), vfs.Default, "/", verdict.Kept)
		err = errors.Join(err, cloneErr)
	}
	return verdict, errors.Join(err, r.history.Save(filepath.Join(verdict.Kept, "history")))
}

// simulation is the platform on which each instance is some goroutines, with a host on a network in memory.
type simulation struct {
	network *testkit.Network
	history *history.History

	mu    sync.Mutex
	disks map[client.MemberID]*testkit.Disk
	// taps has that of each member's latest run.
	taps map[client.MemberID]*promise.Tap
	// pasts has what each slot's clients have recorded.
	pasts map[*slot][]any
}

func (sim *simulation) addMember(id client.MemberID) (cluster.Member, string, error) {
	clients, clientsErr := sim.network.Reserve(id)
	peers, peersErr := sim.network.Reserve(id)
	sim.disks[id] = testkit.NewDisk()
	return cluster.Member{ID: id, ClientAddress: clients, PeerAddress: peers}, fmt.Sprint("/node-", id), errors.Join(clientsErr, peersErr)
}

// cutPower is for a member whose node is down. It holds the disk only to the promises of the last run, since other faults
// may have harmed it before that.
func (sim *simulation) cutPower(spec *nodeSpec, random *rand.Rand) error {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	disk := sim.disks[spec.ID].AfterPowerCut(false, random)
	sim.disks[spec.ID] = disk
	return new(promise.Promises).Audit(sim.taps[spec.ID], spec.ID, disk, spec.Dir)
}

func (sim *simulation) environment(id client.MemberID) environment.Environment {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	disk := sim.disks[id]
	return environment.Environment{FS: disk.Mount(nil), Boot: disk.Boot()}
}

func (sim *simulation) dialer() func(context.Context, string) (net.Conn, error) {
	return sim.network.Host(testkit.Clients).Dial
}

func (sim *simulation) launch(s *slot, report func(client.MemberStatus), ended func(error)) (instance, error) {
	g := &goroutines{orders: make(chan order, pendingOrders)}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	var run func() error
	if s.program.Node != nil {
		run = sim.node(g, *s.program.Node, report)
	} else {
		run = sim.crowd(g, s)
	}
	go func() {
		err := run()
		if g.killed.Load() {
			err = errKilled
		}
		g.kill()
		ended(err)
	}()
	return g, nil
}

func (sim *simulation) node(g *goroutines, spec nodeSpec, report func(client.MemberStatus)) func() error {
	g.host = sim.network.Host(spec.ID)
	sim.mu.Lock()
	defer sim.mu.Unlock()
	disk := sim.disks[spec.ID]
	sim.taps[spec.ID] = &g.tap
	env := environment.Environment{Listen: g.host.Listen, DialPeer: g.tap.Dialer(g.host.Dial), Boot: disk.Boot()}
	env.FS = testkit.WithOverwrites(disk.Mount(func(testkit.DiskOp) error {
		if g.silenced.Load() {
			return errKilled
		}
		return nil
	}))
	return func() error { return spec.serve(g.ctx, env, g.orders, g.whileAlive(sim.history.Record), report) }
}

func (sim *simulation) crowd(g *goroutines, s *slot) func() error {
	g.host = sim.network.Host(testkit.Clients)
	config, past := *s.program.Crowd, history.New()
	config.Dial = g.host.Dial
	sim.mu.Lock()
	defer sim.mu.Unlock()
	for _, event := range sim.pasts[s] {
		past.Record(event)
	}
	record := g.whileAlive(func(event any) {
		sim.mu.Lock()
		defer sim.mu.Unlock()
		sim.pasts[s] = append(sim.pasts[s], event)
		sim.history.Record(event)
	})
	return func() error { //nolint:unparam // a node's function, which takes the same place, can fail
		serveCrowd(g.ctx, config, past, g.orders, record)
		return nil
	}
}

// goroutines is a simulated instance. Goroutines cannot be stopped dead, so a kill cuts them off from the network, the
// disk and the history, and then has them stop. The instance has ended once they have.
type goroutines struct {
	host   *testkit.Host
	tap    promise.Tap
	orders chan order
	ctx    context.Context
	cancel context.CancelFunc
	// killed is set as a kill begins. Once silenced is set, no change to the disk works and nothing is recorded.
	killed, silenced atomic.Bool
}

func (g *goroutines) tell(o order) {
	select {
	case g.orders <- o:
	case <-g.ctx.Done():
	}
}

// kill takes the network first, so that nobody hears of anything that is not on the disk and in the history.
func (g *goroutines) kill() {
	g.killed.Store(true)
	g.tap.Stop()
	g.host.Kill()
	g.silenced.Store(true)
	g.cancel()
}

// freeze holds all of its traffic. Unlike those of a stopped process, its timers still fire.
func (g *goroutines) freeze() (thaw func()) { return g.host.Freeze() }

func (g *goroutines) whileAlive(record history.Recorder) history.Recorder {
	return func(event any) {
		if !g.silenced.Load() {
			record(event)
		}
	}
}
