package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/datadir"
	"github.com/lockstep-rsm/lockstep/cluster/locator"
	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/gossip"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/roster"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// leastHookWait is how long a node that stops waits for a running hook, however short its StallTimeout.
const leastHookWait = 5 * time.Second

// Node is a running member of a cluster. Any goroutine may call its methods; a hook must not call Close.
type Node struct {
	directory *directory
	log       *log.Log
	images    *snapshot.Store
	streams   *streamstore.Store
	module    *consensus.Module
	versions  ids.AppVersions
	roster    *roster.Roster
	gossip    *gossip.Keeper
	locator   *locator.Locator
	seeds     locator.Seeds
	monitor   *monitor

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
	monitor := newMonitor(config, env)
	config.Logger = monitor.logger()
	d, err := openOrJoin(ctx, config, env, monitor.exposeEarly)
	if err != nil {
		return nil, monitor.noteRefusal(env, config.advise(err))
	}
	monitor.begin(d)
	n := &Node{directory: d, monitor: monitor, versions: versions, agentDone: make(chan struct{}), stop: make(chan struct{}), done: make(chan struct{})}
	if err = d.adoptSettings(own); err == nil {
		err = n.start(factory)
	}
	if err != nil {
		return nil, n.closeFiles(err)
	}
	go n.supervise()
	select {
	case <-n.module.Started():
		monitor.noteStarted()
		return n, nil
	case <-n.done:
		return nil, cmp.Or(n.err, consensus.ErrStopped)
	case <-ctx.Done():
		return nil, errors.Join(ctx.Err(), n.Close())
	}
}

func (n *Node) start(factory func() service.ClusteredService) (err error) {
	d, c := n.directory, n.directory.config
	keys, guard, err := c.loadSecurity()
	if err = cmp.Or(err, d.makePrivate(), d.checkNotDiverged(), d.checkAppVersion(n.versions), d.forgetPoison()); err != nil {
		return err
	}
	if err = n.monitor.expose(d, keys, guard); err != nil {
		return err
	}
	if n.log, err = d.openLog(); err != nil {
		return err
	}
	if n.images, err = snapshot.Open(snapshot.Options{FS: d.snapshotFS(), Dir: d.path(imageDir), Catalog: d.store, Logger: c.Logger}); err != nil {
		return err
	}
	n.streams, err = streamstore.Open(streamstore.Options{FS: d.env.FS, Dir: d.path(streamDir), Incarnation: d.identity.Incarnation, Logger: c.Logger})
	if err != nil {
		return err
	}
	ports, err := d.listen()
	if err != nil {
		return err
	}
	cluster, link := ids.Cluster{Name: d.identity.Cluster, Incarnation: d.identity.Incarnation}, control.NewLink()
	n.roster = roster.New(ports.addresses)
	if err := n.startDiscovery(keys, ports.addresses[c.ID]); err != nil {
		return errors.Join(err, ports.close())
	}
	quarantine := d.quarantine()
	n.module, err = consensus.Start(consensus.Config{
		Gossip: n.gossip, Locator: n.locator,
		Engine: engine.Config{
			Transport: transport.Config{
				Cluster: cluster, Member: c.ID, Joined: d.identity.Joined, Roster: n.roster, Listener: ports.peers, Dial: d.dialPeer, Logger: c.Logger,
				Keys: keys, MaxUnauthenticated: int(c.MaxUnauthenticated),
			},
			Founders: d.identity.Founders, Directory: d.identity.Directory, Quarantine: quarantine, ElectionTimeout: c.ElectionTimeout,
			FS: d.snapshotFS(), Dir: d.path(raftDir), Log: n.log, Images: n.images, Store: d.store, Logger: c.Logger,
			AcksFile: d.inStore(datadir.AcksFile), Boot: d.env.Boot,
		},
		Keys: keys, Guard: guard, MaxUnauthenticated: int(c.MaxUnauthenticated),
		Link: link, Listener: ports.clients, Limits: c.Limits.logged(), AppVersions: n.versions, Clock: c.Clock,
		SessionTimeout: c.SessionTimeout, StallTimeout: c.StallTimeout, SnapshotBytes: c.SnapshotBytes, MaxLagBytes: c.MaxLagBytes,
		MinFreeBytes: c.MinFreeBytes, Dirs: d.growing(), CheckFiles: (&fileWatch{node: n}).check,
		Streams: c.Streams.forModule(n.streams), MaxWatchers: c.MaxWatchers,
		Page:            c.pageForOthers(n.roster.Address(c.ID).Client),
		PreferredLeader: c.PreferredLeader,
		VotesFile:       d.inStore(datadir.VotesFile), IgnoreDivergence: c.IgnoreDivergence, KeepEvidence: d.keepImage, Quarantine: quarantine,
		Inherited: d.identity.Inherited,
	})
	if err != nil {
		return err
	}
	n.monitor.attach(n.module)
	agent := service.NewAgent(service.AgentConfig{
		Cluster: cluster, Member: c.ID, Factory: factory, Log: engine.NewReader(n.log), Images: n.images, Streams: n.streams, Link: link,
		Quarantine: quarantine, NoteAppVersion: d.noteAppVersion, Spin: c.Spin,
	})
	go func() {
		defer close(n.agentDone)
		n.agentErr = errors.New("a hook ended the service's goroutine")
		n.agentErr = n.explain(agent.Run())
	}()
	return nil
}

func (n *Node) explain(err error) error {
	if bad, ok := errors.AsType[*service.ImageError](err); ok && errors.Is(err, image.ErrVersion) {
		return fmt.Errorf("%s: %w", n.images.Path(bad.Position), err)
	} else if ok && !errors.Is(err, disk.ErrFailed) {
		return fmt.Errorf("%w; fix the service, or move %s away to start from the image before it", err, n.images.Path(bad.Position))
	}
	return err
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
		case <-n.module.Done():
			running = false
		case <-n.stop:
			running = false
		case <-notes.C:
			n.directory.noteLogEnd(n.log)
		}
	}
	config := n.directory.config
	n.monitor.withdraw()
	n.err = n.directory.noteDivergence(n.module.Close())
	wait := max(config.StallTimeout, leastHookWait)
	select {
	case <-n.agentDone:
		n.err = errors.Join(n.directory.notePoison(n.agentErr), n.err)
	case <-time.After(wait):
		n.err = errors.Join(n.err, fmt.Errorf("a hook of the service did not return within %v, and is left running", wait))
	}
	if errors.Is(n.err, ErrReplayDiffers) {
		n.err = errors.Join(n.err, n.module.WithdrawImages())
	}
	n.err = n.closeFiles(n.err)
	select {
	case <-n.module.Started():
		if n.err != nil {
			config.Logger.Error("the node has stopped", "error", n.err)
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
		n.directory.noteLogEnd(n.log)
	}
	advise := n.directory.config.advise
	n.monitor.end(advise(err))
	return advise(errors.Join(err, n.directory.store.Close()))
}

// Close stops the node and waits for it, and returns what Err then would. It may be called again.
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
	d := n.directory
	return client.Config{Cluster: d.identity.Cluster, Addresses: n.roster.ClientAddresses(), TLS: TLS{CAFile: d.config.TLS.CAFile}, Shared: new(client.Shared)}
}

// Status gives the node's role, readiness and positions. These differ between replicas, so they must
// never reach the service's state.
func (n *Node) Status() client.MemberStatus { return n.module.Status() }

// Voters lists the members that vote, as far as this node knows. See client.Members for the leader's word.
func (n *Node) Voters() []MemberID { return n.roster.Voters() }

// WaitApplied returns once this node's service has applied the log up to a position.
func (n *Node) WaitApplied(ctx context.Context, position client.Position) error {
	return n.module.WaitApplied(ctx, position)
}
