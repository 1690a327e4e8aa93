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

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/log"
)

const (
	directoryFormat = 1
	identityKey     = "identity"

	storeDir = "store"
	logDir   = "log"
	imageDir = "images"
	raftDir  = "raft"
)

// identity says whose a data directory is. It is written last by a format, and never changed.
type identity struct {
	Format      int             `json:"format"`
	Cluster     string          `json:"cluster"`
	Incarnation ids.Incarnation `json:"incarnation"`
	Member      MemberID        `json:"member"`
	Founders    []MemberID      `json:"founders"`
}

// directory is a data directory that this process has locked.
type directory struct {
	config    Config
	env       environment.Environment
	store     *store.Store
	identity  identity
	formatted bool
}

// Format prepares a node's data directory, once, before the cluster first starts. A node with peers
// refuses to start without it, since an empty directory may just as well be a disk that was lost or
// not mounted. For the same reason, never format the directory of a member that has already run: it
// would vote as if it had promised nothing.
func Format(ctx context.Context, config Config) error {
	config = config.withDefaults()
	if err := config.validate(); err != nil {
		return err
	}
	d, err := lockDirectory(config, environment.From(ctx))
	if err != nil {
		return err
	}
	if d.formatted {
		err = fmt.Errorf("%s is already formatted, as member %d of cluster %q: %w", config.Dir, d.identity.Member, d.identity.Cluster, fs.ErrExist)
	} else {
		err = d.format()
	}
	return errors.Join(err, d.store.Close())
}

func lockDirectory(config Config, env environment.Environment) (*directory, error) {
	d := &directory{config: config, env: env}
	if err := disk.MakeDir(env.FS, d.path(storeDir)); err != nil {
		return nil, err
	}
	var err error
	if d.store, err = store.Open(env.FS, d.path(storeDir), config.Logger); err != nil {
		return nil, err
	}
	if d.formatted, err = d.store.Get(identityKey, &d.identity); err != nil {
		return nil, errors.Join(err, d.store.Close())
	}
	return d, nil
}

// openDirectory formats the directory of a cluster of one, which has nobody to mislead.
func openDirectory(config Config, env environment.Environment) (*directory, error) {
	unformatted := fmt.Errorf("%s is not formatted; if the cluster is new, run \"lockstep format\" with this node's config, "+
		"and if the node has run before, check that its disk is mounted", config.Dir)
	if _, err := env.FS.Stat(env.FS.PathJoin(config.Dir, storeDir)); errors.Is(err, fs.ErrNotExist) && len(config.Members) > 1 {
		return nil, unformatted
	}
	d, err := lockDirectory(config, env)
	switch {
	case err != nil:
		return nil, err
	case d.formatted:
		err = d.check()
	case len(config.Members) > 1:
		err = unformatted
	default:
		err = d.format()
	}
	if err != nil {
		return nil, errors.Join(err, d.store.Close())
	}
	return d, nil
}

func (d *directory) path(name string) string { return d.env.FS.PathJoin(d.config.Dir, name) }

func (d *directory) logOptions() log.Options {
	return log.Options{FS: d.env.FS, Dir: d.path(logDir), SegmentBytes: d.env.SegmentBytes}
}

func (d *directory) format() error {
	// Raft's directory is made by the first start, so it tells a lost identity from an unfinished format.
	if _, err := d.env.FS.Stat(d.path(raftDir)); err == nil {
		return fmt.Errorf("%s holds a node's data, and its identity in %s is missing; put that back from a backup", d.config.Dir, d.path(storeDir))
	}
	id := identity{Format: directoryFormat, Cluster: cmp.Or(d.config.Cluster, newClusterName()), Member: d.config.ID, Founders: d.config.memberIDs()}
	// The founders agree on an incarnation without talking, and only if they were given the same members.
	sum := sha256.Sum256(fmt.Appendf(nil, "%v %s", id.Founders, id.Cluster))
	id.Incarnation = ids.Incarnation(binary.LittleEndian.Uint64(sum[:]) | 1)
	if err := log.Create(d.logOptions()); err != nil {
		return err
	}
	d.identity, d.formatted = id, true
	return d.store.Put(identityKey, id)
}

func newClusterName() string { return "lockstep-" + strings.ToLower(rand.Text()[:10]) }

func (d *directory) check() error {
	c, id := d.config, d.identity
	switch {
	case id.Format != directoryFormat:
		return fmt.Errorf("%s has format version %d, and this build reads version %d", c.Dir, id.Format, directoryFormat)
	case c.Cluster != "" && c.Cluster != id.Cluster:
		return fmt.Errorf("%s belongs to cluster %q, and the config says %q", c.Dir, id.Cluster, c.Cluster)
	case !slices.Equal(c.memberIDs(), id.Founders):
		return fmt.Errorf("%s belongs to a cluster of members %v, and the config lists %v", c.Dir, id.Founders, c.memberIDs())
	case c.ID != id.Member:
		return fmt.Errorf("%s belongs to member %d, and the config says %d", c.Dir, id.Member, c.ID)
	}
	return nil
}
