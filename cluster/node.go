package cluster

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/join"
	"github.com/lockstep-rsm/lockstep/cluster/internal/locate"
	"github.com/lockstep-rsm/lockstep/cluster/internal/monitor"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/housekeeping"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/members/gossip"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// logEndInterval is how often a running node notes the end of its log.
const logEndInterval = 10 * time.Second

// Node is a running member of a cluster. Any goroutine may call its methods; a hook must not call Close.
type Node struct {
	config   Config
	env      environment.Environment
	network  network
	dir      *datadir.Dir
	log      *log.Log
	images   *snapshot.Store
	streams  *streamstore.Store
	path     *messagePath
	features features
	versions lockstep.AppVersions
	roster   *members.Roster
	gossip   *gossip.Keeper
	locator  *locate.Locator
	seeds    locate.Seeds
	monitor  *monitor.Monitor

	// imageGate is closed before the directory is unlocked.
	imageGate datadir.ImageGate

	// agentErr is set before agentDone is closed, and err before done.
	agentDone chan struct{}
	agentErr  error
	stop      chan struct{}
	stopOnce  sync.Once
	done      chan struct{}
	err       error
}

// Start runs a node until Close. It returns once the service has started, from the newest snapshot if
// there is one; the rest of the log is then replayed, and a leader elected, in the background. The
// context bounds only the start.
//
// The factory makes a service with no state. It is called again whenever the node has fallen so far
// behind that it is sent a snapshot.
func Start(ctx context.Context, config Config, factory func() service.ClusteredService) (*Node, error) {
	own := config.shared()
	config = config.withDefaults()
	if err := cmp.Or(config.validate(), ctx.Err()); err != nil {
		return nil, err
	}
	versions, factory, err := askAppVersions(factory)
	if err != nil {
		return nil, err
	}
	config.Logger = config.Logger.With("member", config.ID)
	env := config.environment(ctx)
	n := &Node{
		config: config, env: env, network: network{env: env, mayLeaveLoopback: config.mayLeaveLoopback()}, versions: versions,
		agentDone: make(chan struct{}), stop: make(chan struct{}), done: make(chan struct{}),
	}
	n.monitor = monitor.New(config.monitorConfig(datadir.Layout{FS: env.FS, Root: config.Dir}, n.network))
	n.config.Logger = n.monitor.Logger()
	found, err := n.openDir(ctx)
	if err != nil {
		err = config.advise(err)
		n.monitor.NoteRefusal(err)
		return nil, err
	}
	n.monitor.Begin(n.dir.Identity.ClusterID())
	if err := n.adoptSettings(own); err != nil {
		return nil, n.closeFiles(err)
	}
	if err := n.start(factory, found); err != nil {
		return nil, n.closeFiles(err)
	}
	go n.supervise()
	select {
	case <-n.path.module.Started():
		n.monitor.NoteStarted()
		return n, nil
	case <-n.done:
		return nil, cmp.Or(n.err, core.ErrStopped)
	case <-ctx.Done():
		return nil, errors.Join(ctx.Err(), n.Close())
	}
}

// openDir locks the node's directory. It returns the members' addresses, if one of them has answered.
func (n *Node) openDir(ctx context.Context) (found map[MemberID]members.Address, err error) {
	c := n.config
	n.dir, found, err = join.Open(ctx, join.Options{
		Dir: c.dirOptions(n.env), LoadKeys: c.loadKeys, DialPeer: n.network.dialPeer, Seeds: n.watchSeeds, HasSeeds: c.hasSeeds(),
		// A node that waits to be invited opens its HTTP port meanwhile. Any other takes the lock first, so that a
		// second process on the same directory is told of that, and not of a port in use.
		Waiting: func(cluster string) error {
			keys, guard, err := c.loadSecurity()
			if err != nil {
				return err
			}
			return n.monitor.Expose(cluster, keys, guard)
		},
	})
	return found, err
}

func (n *Node) start(factory func() service.ClusteredService, found map[MemberID]members.Address) error {
	c, records := n.config, n.dir.Records()
	keys, guard, err := c.loadSecurity()
	err = cmp.Or(err, datadir.MakePrivate(n.dir.Layout, c.Logger), n.evidence().Check(), records.CheckAppVersion(n.versions), records.ForgetPoison())
	if err != nil {
		return err
	}
	if err := n.monitor.Expose(n.dir.Identity.Cluster, keys, guard); err != nil {
		return err
	}
	if err := n.openFiles(); err != nil {
		return err
	}
	ports, err := n.listen(found)
	if err != nil {
		return err
	}
	n.roster = members.NewRoster(ports.addresses)
	if err := n.startDiscovery(keys, ports.addresses[c.ID]); err != nil {
		return errors.Join(err, ports.close())
	}
	link := control.NewLink()
	if err := n.startConsensus(link, ports, keys, guard); err != nil {
		return err
	}
	n.startAgent(factory, link)
	return nil
}

// openFiles leaves it to closeFiles to close what it has opened, even after an error.
func (n *Node) openFiles() (err error) {
	d, logger := n.dir, n.config.Logger
	if n.log, err = d.OpenLog(); err != nil {
		return err
	}
	n.images, err = snapshot.Open(snapshot.Options{FS: n.snapshotFS(), Dir: d.Layout.Path(datadir.ImageDir), Catalog: d.Store, Logger: logger})
	if err != nil {
		return err
	}
	n.streams, err = streamstore.Open(streamstore.Options{
		FS: n.env.FS, Dir: d.Layout.Path(datadir.StreamDir), Incarnation: d.Identity.Incarnation, Logger: logger,
	})
	return err
}

// snapshotFS is for files that must give way to the log when space is short.
func (n *Node) snapshotFS() vfs.FS {
	return disk.Reserving(n.env.FS, housekeeping.SnapshotReserve(n.config.MinFreeBytes))
}

func (n *Node) evidence() datadir.Evidence {
	return datadir.Evidence{Layout: datadir.Layout{FS: n.snapshotFS(), Root: n.config.Dir}, Member: n.config.ID, Logger: n.config.Logger}
}

// supervise takes the node down when any part of it stops.
func (n *Node) supervise() {
	defer close(n.done)
	notes := time.NewTicker(logEndInterval)
	defer notes.Stop()
	// An agent that ends without an error has applied a shutdown, which the module is still seeing through.
	for agentDone, running := n.agentDone, true; running; {
		select {
		case <-agentDone:
			agentDone, running = nil, n.agentErr == nil
		case <-n.path.ctx.Done():
			running = false
		case <-n.stop:
			running = false
		case <-notes.C:
			n.dir.NoteLogEnd(n.log)
		}
	}
	n.monitor.Withdraw()
	n.err = n.evidence().SaveFinding(n.path.close())
	n.err = n.awaitAgent(n.err)
	if errors.Is(n.err, ErrReplayDiffers) {
		n.err = errors.Join(n.err, n.path.probation.WithdrawImages(n.log.Marker().Index))
	}
	n.err = n.closeFiles(n.err)
	select {
	case <-n.path.module.Started():
		if n.err != nil {
			n.config.Logger.Error("the node has stopped", "error", n.err)
		}
	default: // Start returns the error
	}
}

// closeFiles takes the cause of the stop, and returns it with any further failure and the next step.
func (n *Node) closeFiles(err error) error {
	if n.seeds.Source != nil {
		n.seeds.Source.Close()
	}
	if n.streams != nil {
		n.streams.Close()
	}
	if n.log != nil {
		err = errors.Join(err, n.log.Close())
		n.dir.NoteLogEnd(n.log)
	}
	n.monitor.End(n.config.advise(err))
	return n.config.advise(errors.Join(err, n.dir.Close()))
}

// Close stops the node and waits for it, and returns what Err then would. It may be called again. It gives up on a
// hook that does not return, but not on a write to the disk, since the directory must be quiet when it is unlocked.
//
// It waits for a running hook for StallTimeout, or ten times that for OnTakeSnapshot, and for 5 s at least. A hook that
// takes longer is left running, which is an error. It can no longer write to the directory, so a node may start there.
func (n *Node) Close() error {
	n.stopOnce.Do(func() { close(n.stop) })
	<-n.done
	return n.err
}

// Done is closed when the node has stopped and released its directory: after Close, after a cluster
// shutdown, or on a failure.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err is the failure that stopped the node. It is nil while the node runs, and after an orderly stop.
func (n *Node) Err() error {
	select {
	case <-n.done:
		return n.err
	default:
		return nil
	}
}

// ClientConfig is a config with which client.Dial reaches this node's cluster. It has no credentials.
func (n *Node) ClientConfig() client.Config {
	return client.Config{Cluster: n.dir.Identity.Cluster, Addresses: n.roster.ClientAddresses(), TLS: TLS{CAFile: n.config.TLS.CAFile}}
}

// Status gives the node's role, readiness and positions. These differ between replicas, so they must
// never reach the service's state.
func (n *Node) Status() client.MemberStatus { return n.features.status.Status() }

// Voters lists the members that vote, as far as this node knows. See client.Members for the leader's word.
func (n *Node) Voters() []MemberID { return n.roster.Voters() }

// WaitApplied returns once this node's service has applied the log up to a position.
func (n *Node) WaitApplied(ctx context.Context, position client.Position) error {
	return n.path.module.Parts().Observed.Await(ctx, func(o *core.Observation) bool { return o.Progress.Finished(position) })
}
