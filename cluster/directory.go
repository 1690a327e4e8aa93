package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/cluster/datadir"
	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/roster"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/log"
)

const (
	directoryFormat = datadir.Format
	identityKey     = datadir.IdentityKey
	logEndKey       = datadir.LogNoteKey
	// logEndInterval is how often a running node notes the end of its log.
	logEndInterval = 10 * time.Second

	storeDir = datadir.StoreDir
	logDir   = datadir.LogDir
	imageDir = datadir.ImageDir
	raftDir  = "raft"
)

// directory is a data directory that this process has locked.
type directory struct {
	config    Config
	env       environment.Environment
	store     *store.Store
	identity  datadir.Identity
	formatted bool
	// logEnd is what the store knows the log to have reached.
	logEnd datadir.LogNote
	// found is where a member said, just before the start, that the members are.
	found map[MemberID]roster.Address
	// seeded is the best answer of its seeds before the start, or nil.
	seeded *wire.PeerLocation
}

// Format prepares data directories, once, before the cluster first starts. A node with peers refuses to
// start without it, since an empty directory may just as well be a disk that was lost or not mounted.
//
// Give it the config of one node, or those of all the cluster's nodes. A directory that is formatted by
// itself takes no part until a majority of the other members has recorded it, so that a member which has
// lost its disk cannot come back by being formatted again. Directories that are formatted together know
// each other, and any majority of them can start the cluster.
func Format(ctx context.Context, configs ...Config) (err error) {
	var dirs []*directory
	defer func() {
		for _, d := range dirs {
			err = errors.Join(err, d.store.Close())
		}
		if len(configs) > 0 {
			err = configs[0].advise(err)
		}
	}()
	if configs, err = checkFounders(configs); err != nil {
		return err
	}
	drawn := map[MemberID]ids.Directory{}
	for _, config := range configs {
		d, err := lockDirectory(config, environment.From(ctx))
		if err != nil {
			return err
		}
		dirs, drawn[config.ID] = append(dirs, d), newDirectoryID()
		if d.formatted {
			return fmt.Errorf("%s is already formatted, as member %d of cluster %q: %w", config.Dir, d.identity.Member, d.identity.Cluster, fs.ErrExist)
		}
	}
	together := drawn
	if len(dirs) == 1 {
		together = nil
	}
	for _, d := range dirs {
		if err := d.format(drawn[d.config.ID], together); err != nil {
			return err
		}
	}
	return nil
}

// checkFounders returns the configs with their defaults.
func checkFounders(given []Config) (configs []Config, err error) {
	var members []MemberID
	for _, config := range given {
		config = config.withDefaults()
		if err := config.validate(); err != nil {
			return nil, err
		}
		if len(config.Members) == 0 && !config.alone() {
			return nil, errors.New("the config lists no members, so the node is no founder; it joins a running cluster on an empty directory")
		}
		configs, members = append(configs, config), append(members, config.ID)
	}
	slices.Sort(members)
	if len(configs) == 0 || (len(configs) > 1 && slices.ContainsFunc(configs, func(c Config) bool {
		return c.Cluster != configs[0].Cluster || !slices.Equal(c.memberIDs(), members)
	})) {
		return nil, fmt.Errorf("formatting takes one config, or one for each member of one cluster, and was given those of members %v", members)
	}
	return configs, nil
}

func newDirectoryID() ids.Directory {
	var random [8]byte
	rand.Read(random[:])
	return ids.Directory(binary.LittleEndian.Uint64(random[:]) | 1)
}

func lockDirectory(config Config, env environment.Environment) (*directory, error) {
	d := &directory{config: config, env: env}
	err := d.checkRestored()
	if err != nil {
		return nil, err
	}
	if d.store, err = store.Open(env.FS, d.path(storeDir), config.Logger); err != nil {
		return nil, err
	}
	if d.formatted, err = d.store.Get(identityKey, &d.identity); err == nil && !d.formatted {
		err = d.expectNew()
	}
	if err != nil {
		return nil, errors.Join(err, d.store.Close())
	}
	return d, nil
}

// openDirectory formats the directory of a node that can have no peers, and so has nobody to mislead.
func openDirectory(config Config, env environment.Environment) (*directory, error) {
	unformatted := fmt.Errorf("%s %w; if the cluster is new, run \"lockstep format\" with this node's config; "+
		"if the node has run before, check that its disk is mounted; and if it is to join, check that it can reach a member", config.Dir, errUnformatted)
	if _, err := env.FS.Stat(env.FS.PathJoin(config.Dir, storeDir)); errors.Is(err, fs.ErrNotExist) {
		if err := (&directory{config: config, env: env}).expectNew(); err != nil {
			return nil, err
		} else if !config.alone() {
			return nil, unformatted
		}
	}
	d, err := lockDirectory(config, env)
	switch {
	case err != nil:
		return nil, err
	case d.formatted:
		err = d.check()
	case !config.alone():
		err = unformatted
	default:
		err = d.format(newDirectoryID(), nil)
	}
	if err != nil {
		return nil, errors.Join(err, d.store.Close())
	}
	return d, nil
}

func (d *directory) path(name string) string { return d.env.FS.PathJoin(d.config.Dir, name) }

func (d *directory) inStore(name string) string { return d.env.FS.PathJoin(d.path(storeDir), name) }

func (d *directory) logOptions() log.Options {
	return log.Options{FS: d.env.FS, Dir: d.path(logDir), SegmentBytes: d.env.SegmentBytes, Owner: d.identity.Directory, Reached: d.logEnd.End}
}

// growing is the directories that take space. Each may be on a disk of its own.
func (d *directory) growing() []string {
	return []string{d.path(logDir), d.path(imageDir), d.path(raftDir), d.path(streamDir)}
}

// snapshotFS is for files that must give way to the log when space is short.
func (d *directory) snapshotFS() vfs.FS {
	return disk.Reserving(d.env.FS, consensus.SnapshotReserve(d.config.MinFreeBytes))
}

func (d *directory) openLog() (*log.Log, error) {
	if _, err := d.store.Get(logEndKey, &d.logEnd); err != nil {
		return nil, err
	}
	l, err := log.Open(d.logOptions())
	if err != nil {
		return nil, err
	}
	if fault := l.Skipped(); fault != nil {
		d.config.Logger.Warn("the oldest segments are dropped; Raft's snapshot covers them", "error", fault)
	}
	if !l.WasSealed() {
		if err := engine.NoteCrash(d.store); err != nil {
			return nil, errors.Join(err, l.Close())
		}
	}
	d.noteLogEnd(l)
	return l, nil
}

// noteLogEnd lets the next start tell a log that was cut short from a torn write. A failure is the store's,
// which stops the node.
func (d *directory) noteLogEnd(l *log.Log) {
	committed := max(d.logEnd.Committed, l.CommitPosition()) // first, so that the end is no older
	if note := (datadir.LogNote{End: l.End(), Committed: committed}); note != d.logEnd && d.store.Put(logEndKey, note) == nil {
		d.logEnd = note
	}
}

// expectNew tells an unfinished format from a lost identity, by the directories that only a start makes.
func (d *directory) expectNew() error {
	if err := d.checkRestored(); err != nil {
		return err
	}
	for _, name := range []string{raftDir, imageDir} {
		if _, err := d.env.FS.Stat(d.path(name)); err == nil {
			return disk.Lostf("%s holds a node's data, and its identity in %s is missing", d.config.Dir, d.path(storeDir))
		}
	}
	return nil
}

func (d *directory) format(own ids.Directory, together map[MemberID]ids.Directory) error {
	id := datadir.Identity{
		Format: directoryFormat, Cluster: cmp.Or(d.config.Cluster, newClusterName()),
		Member: d.config.ID, Founders: d.config.memberIDs(), Directory: own,
	}
	// The founders agree on an incarnation without talking, and only if they were given the same members.
	sum := sha256.Sum256(fmt.Appendf(nil, "%v %s", id.Founders, id.Cluster))
	id.Incarnation = ids.Incarnation(binary.LittleEndian.Uint64(sum[:]) | 1)
	return d.create(id, together)
}

func (d *directory) create(id datadir.Identity, together map[MemberID]ids.Directory) error {
	d.identity, d.formatted = id, true
	if err := log.Create(d.logOptions()); err != nil {
		return err
	}
	if err := d.acquaint(together); err != nil {
		return err
	}
	return d.store.Put(identityKey, id)
}

func (d *directory) acquaint(together map[MemberID]ids.Directory) error {
	return errors.Join(engine.Acquaint(d.store, d.identity.Member, together), engine.NoteNewDirectory(d.env.FS, d.inStore(datadir.AcksFile)))
}

func newClusterName() string { return "lockstep-" + strings.ToLower(rand.Text()[:10]) }

func (d *directory) check() error {
	c, id := d.config, d.identity
	const step = "; correct the config, or start on this member's own directory"
	switch {
	case id.Format != directoryFormat:
		return disk.Newer(c.Dir, id.Format, directoryFormat)
	case c.Cluster != "" && c.Cluster != id.Cluster:
		return fmt.Errorf("%s belongs to cluster %q, and the config says %q"+step, c.Dir, id.Cluster, c.Cluster)
	case c.alone() && (len(id.Founders) > 1 || id.Joined != 0):
		return fmt.Errorf("%s belongs to a cluster of several members, and the config gives no peer_address"+step, c.Dir)
	case c.ID != id.Member:
		return fmt.Errorf("%s belongs to member %d, and the config says %d"+step, c.Dir, id.Member, c.ID)
	}
	return nil
}
