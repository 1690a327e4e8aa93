package cluster

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/internal/join"
	"github.com/lockstep-rsm/lockstep/cluster/internal/locate"
	"github.com/lockstep-rsm/lockstep/cluster/internal/monitor"
	"github.com/lockstep-rsm/lockstep/cluster/internal/servicelog"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/housekeeping"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/members/gossip"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// logEndInterval is how often a running node notes the end of its log.
const logEndInterval = 10 * time.Second

// nodeRun is a node from one start on its directory to the stop. A Node has several if it repairs itself.
type nodeRun struct {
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
	// serviceLog is set when the agent starts.
	serviceLog *servicelog.Writer

	// repairWait is as in join.Options.
	repairWait time.Duration

	// imageGate is closed before the directory is unlocked.
	imageGate datadir.ImageGate

	// agentErr is set before agentDone is closed, and err before done.
	agentDone chan struct{}
	agentErr  error
	stop      chan struct{}
	stopOnce  sync.Once
	done      chan struct{}
	err       error
	// succeeded is closed once the node has a later run.
	succeeded chan struct{}
}

// newRun touches no file and no port.
func (s *starter) newRun(ctx context.Context) *nodeRun {
	config := s.config
	env := config.environment(ctx)
	n := &nodeRun{
		config: config, env: env, network: network{env: env, mayLeaveLoopback: config.mayLeaveLoopback()}, versions: s.versions, repairWait: s.repairWait,
		agentDone: make(chan struct{}), stop: make(chan struct{}), done: make(chan struct{}), succeeded: make(chan struct{}),
	}
	n.monitor = monitor.New(config.monitorConfig(n.layout(), n.network))
	n.config.Logger = n.monitor.Logger()
	return n
}

func (n *nodeRun) layout() datadir.Layout { return datadir.Layout{FS: n.env.FS, Root: n.config.Dir} }

// begin returns once the service has started. After an error, the run has released all that it had.
func (n *nodeRun) begin(ctx context.Context, own wire.SharedSettings, factory func() service.ClusteredService) error {
	dir, found, err := join.Open(ctx, n.joinOptions())
	if err != nil {
		err = n.advise(err)
		n.monitor.NoteRefusal(err)
		return err
	}
	n.dir = dir
	n.monitor.Begin(n.dir.Identity.ClusterID())
	if err := n.adoptSettings(own); err != nil {
		return n.closeFiles(err)
	}
	n.releaseDamaged()
	if err := n.start(factory, found); err != nil {
		return n.closeFiles(err)
	}
	go n.supervise()
	select {
	case <-n.path.module.Started():
		n.monitor.NoteStarted()
		return nil
	case <-n.done:
		return cmp.Or(n.err, core.ErrStopped)
	case <-ctx.Done():
		return errors.Join(ctx.Err(), n.close())
	}
}

func (n *nodeRun) joinOptions() join.Options {
	c := n.config
	return join.Options{
		Dir: c.dirOptions(n.env), LoadKeys: c.loadKeys, DialPeer: n.network.dialPeer, Seeds: n.watchSeeds, HasSeeds: c.hasSeeds(), RepairWait: n.repairWait,
		// A node that waits to be invited opens its HTTP port meanwhile. Any other takes the lock first, so that a
		// second process on the same directory is told of that, and not of a port in use.
		Waiting: func(cluster string) error {
			keys, guard, err := c.loadSecurity()
			if err != nil {
				return err
			}
			return n.monitor.Expose(cluster, keys, guard)
		},
	}
}

func (n *nodeRun) start(factory func() service.ClusteredService, found map[MemberID]members.Address) error {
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
func (n *nodeRun) openFiles() (err error) {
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
func (n *nodeRun) snapshotFS() vfs.FS {
	return disk.Reserving(n.env.FS, housekeeping.SnapshotReserve(n.config.MinFreeBytes))
}

func (n *nodeRun) evidence() datadir.Evidence {
	return datadir.Evidence{Layout: datadir.Layout{FS: n.snapshotFS(), Root: n.config.Dir}, Member: n.config.ID, Logger: n.config.Logger}
}

// supervise takes the node down when any part of it stops.
func (n *nodeRun) supervise() {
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
		if n.err != nil && !n.isRepairable(n.err) {
			n.config.Logger.Error("the node has stopped", "error", n.err)
		}
	default: // Start returns the error
	}
}

// closeFiles takes the cause of the stop, and returns it with any further failure and the next step.
func (n *nodeRun) closeFiles(err error) error {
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
	n.monitor.End(n.advise(err))
	return n.advise(errors.Join(err, n.dir.Close()))
}

// advise gives no next step for what the node is about to repair.
func (n *nodeRun) advise(err error) error {
	if n.isRepairable(err) {
		return err
	}
	return n.config.advise(err)
}

// close stops the run, waits for it, and returns its failure. It may be called again.
func (n *nodeRun) close() error {
	n.stopOnce.Do(func() { close(n.stop) })
	<-n.done
	return n.err
}
