package consensus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// ReplicaConfig is what a Replica is made of.
type ReplicaConfig struct {
	// Transport gets its Vet, Guests and ElectionTimeout from OpenReplica, and its Calls too if that is nil.
	Transport transport.Config
	// Founders are the members with which the cluster was formatted.
	Founders []lockstep.MemberID
	// Directory is the id of this member's data directory.
	Directory ids.Directory
	// Quarantine is passed on to joiners.
	Quarantine      []lockstep.Poison
	ElectionTimeout time.Duration
	// Dir, on FS, is the engine's own directory, within the data directory.
	FS     vfs.FS
	Dir    string
	Log    *log.Log
	Images *snapshot.Store
	Store  *store.Store
	Logger *slog.Logger
	// AcksFile, on FS, keeps a members.AcksNote. Boot names this run of the kernel.
	AcksFile string
	Boot     uint64
	// History, if set, gives that of a members.Standing.
	History func() lockstep.Incarnation
	// Fsyncs, if set, gets the time of each append to the log.
	Fsyncs *measure.Histogram
}

// Replica is a node's part in Raft: the engine, the transport beneath it, and the checks on who may take part.
type Replica struct {
	Engine  *engine.Engine
	Members *members.Members
	// Transport has the dialers for calls to other members: Dial and DialAt.
	Transport *transport.Transport
	// Calls answers other members. Register its methods before Serve.
	Calls *peer.Server

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	closing sync.Once
}

// OpenReplica recovers the replica. On return the log can be replayed from one of the images, and stays so until
// Serve. The transport's listener is closed with the replica, or at once if that fails to open.
func OpenReplica(c ReplicaConfig, observer engine.Observer) (*Replica, error) {
	r := &Replica{Calls: cmp.Or(c.Transport.Calls, new(peer.Server))}
	if err := r.open(c, observer); err != nil {
		return nil, errors.Join(fmt.Errorf("starting Raft in %s: %w", c.Dir, err), r.Transport.Close())
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	return r, nil
}

func (r *Replica) open(c ReplicaConfig, observer engine.Observer) (err error) {
	t := c.Transport
	t.Calls, t.Guests, t.ElectionTimeout = r.Calls, new(peer.Server), c.ElectionTimeout
	t.Vet = func(conn io.ReadWriter, other ids.Replica, dialled bool) error {
		return r.Members.Vet(conn, other, dialled)
	}
	r.Transport = transport.New(t)
	r.Members, err = members.Open(members.Config{
		Identity: members.Identity{Replica: t.Replica(), Directory: c.Directory, Founders: c.Founders, Path: c.FS.PathDir(c.Dir)},
		Cluster:  t.Cluster, Roster: t.Roster, Network: r.Transport, Listens: t.Listener != nil, Calls: t.Calls, Guests: t.Guests,
		Quarantine: c.Quarantine, History: c.History, ElectionTimeout: c.ElectionTimeout,
		Log: c.Log, Store: c.Store, FS: c.FS, AcksFile: c.AcksFile, Boot: c.Boot, Logger: c.Logger,
	})
	if err != nil {
		return err
	}
	r.Engine, err = engine.Start(engine.Config{
		Cluster: t.Cluster, Replica: t.Replica(), Founders: c.Founders, Transport: r.Transport, Calls: r.Calls, Guard: r.Members,
		ElectionTimeout: c.ElectionTimeout, FS: c.FS, Dir: c.Dir, Log: c.Log, Images: c.Images, Store: c.Store,
		Logger: c.Logger, Fsyncs: c.Fsyncs,
	}, observer)
	if err != nil {
		return errors.Join(err, r.Members.Close())
	}
	if t.Keys != nil {
		t.Keys.RefuseRemoved(r.Members.IsRemoved)
	}
	return nil
}

// Serve lets peers in, and introduces this member to them.
func (r *Replica) Serve() {
	r.Engine.Serve()
	r.running.Go(func() { r.Members.Run(r.ctx) })
}

// Close stops the replica. It leaves the log, images and store open.
func (r *Replica) Close() (err error) {
	r.closing.Do(func() {
		r.stop()
		r.Transport.Cut()
		r.running.Wait()
		err = errors.Join(r.Engine.Close(), r.Members.Close())
	})
	return err
}
