package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// Images is those of a directory or of a backup. See snapshot.View.
type Images interface {
	List() []snapshot.Image
	Path(lockstep.Position) string
	Open(lockstep.Position) (io.ReadCloser, error)
	Verify(snapshot.Image) error
}

// View is a data directory, a backup or an archive that is open for reading. No node can start on it until Close.
type View struct {
	// Path is absolute, but for an archive.
	Path string
	// Archived says that it is a part of an archive, which may be far larger than a node's log.
	Archived   bool
	Identity   Identity
	Quarantine []lockstep.Poison
	// Poison is the call in which the last run panicked, or zero.
	Poison lockstep.Poison
	Images Images
	// Warnings say what a reader of an archive should know of its other histories.
	Warnings []string
	// Mendable is the damage, found so far, that a start would repair or do without.
	Mendable []error

	// These are set by OpenLog. The log holds First to Last, of which those up to Committed are known to be.
	First, Committed, Last lockstep.Position
	// Lookahead, if it is after Last, is how far an archive may be read for the records of earlier entries' output. Damage there does no harm.
	Lookahead lockstep.Position
	// Confirmed is the last output that the member knew to be. The log may not have its record yet.
	Confirmed confirm.Digests
	// Voters counts those of the latest membership.
	Voters int
	// Lost is the damage with which a node would not start. The log then ends before it.
	Lost error

	fs      vfs.FS
	store   *store.Store
	unlock  func() error
	log     *log.View
	reader  *engine.Reader
	streams *streamstore.View
	// backup is nil for the other kinds. copied reads the entries of a backup or an archive.
	backup *backupFile
	copied func(lockstep.Position) (control.Entry, error)
}

// OpenView reads a directory's identity and its catalog of images. It refuses that of a running node, which
// overwrites and reuses its files.
func OpenView(files vfs.FS, dir string) (_ *View, err error) {
	if dir == "" {
		return nil, errors.New("no data directory is given")
	}
	v := &View{fs: files}
	if v.Path, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if IsBackup(files, v.Path) {
		if err := v.openBackup(); err != nil {
			return nil, err
		}
		return v, nil
	}
	v.unlock, err = disk.Share(files, v.in(StoreDir))
	switch {
	case errors.Is(err, disk.ErrInUse):
		return nil, fmt.Errorf("%s cannot be read while %w; stop the node, or use a backup, or a copy that was taken while it was stopped or by a file system's snapshot", dir, err)
	case err != nil:
		return nil, fmt.Errorf("%s cannot be read as a node's data directory: %w", dir, err)
	}
	if err := v.readStore(); err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return v, nil
}

func (v *View) in(name string) string { return v.fs.PathJoin(v.Path, name) }

func (v *View) readStore() (err error) {
	var mendable error
	if v.store, mendable, err = store.View(v.fs, v.in(StoreDir)); err != nil {
		return err
	}
	if mendable != nil {
		v.Mendable = append(v.Mendable, mendable)
	}
	switch found, err := v.store.Get(IdentityKey, &v.Identity); {
	case err != nil:
		return err
	case !found:
		return fmt.Errorf("%s holds no node's identity: it is not formatted, or has lost its records", v.in(StoreDir))
	case v.Identity.Format != FormatVersion:
		return disk.Newer(v.Path, v.Identity.Format, FormatVersion)
	}
	layout := Layout{FS: v.fs, Root: v.Path}
	if err := cmp.Or(checkLinks(layout), checkMounts(layout, v.store)); err != nil {
		return err
	}
	if _, err := v.store.Get(QuarantineKey, &v.Quarantine); err != nil {
		return err
	}
	if _, err := v.store.Get(PoisonKey, &v.Poison); err != nil {
		return err
	}
	v.Images, err = snapshot.OpenView(snapshot.Options{FS: v.fs, Dir: v.in(ImageDir), Catalog: v.store})
	return err
}

// Cluster is the name and the id of the directory's cluster.
func (v *View) Cluster() ids.Cluster {
	return v.Identity.ClusterID()
}

// OpenLog reads and verifies the whole log.
func (v *View) OpenLog() (err error) {
	if v.copied != nil {
		return nil
	}
	var note LogNote
	if _, err := v.store.Get(LogNoteKey, &note); err != nil {
		return err
	}
	if v.log, err = log.OpenView(log.Options{FS: v.fs, Dir: v.in(LogDir), Owner: v.Identity.Directory, Reached: note.End}); err != nil {
		return err
	}
	v.Lost, v.Mendable = v.log.Lost, append(v.Mendable, v.log.Mendable...)
	v.First, v.Last = v.log.Range()
	if before, _ := v.log.Files(); v.Lost == nil && v.First > v.log.Marker().Index+1 {
		v.Lost = disk.Lostf("segment %s is missing: the log starts at entry %d, and Raft needs it from %d", before, v.First, v.log.Marker().Index+1)
	}
	members, settled, err := engine.MembershipOf(v.log.Log, v.Identity.Founders)
	if err != nil {
		return err
	}
	v.Voters = members.Voters()
	v.Committed = v.log.State().Commit
	switch {
	case settled && v.Voters == 1 && members.Votes[cmp.Or(v.Identity.Joined, ids.Replica(v.Identity.Member))]:
		v.Committed = v.Last // this log is the majority
	case v.log.Lost == nil:
		v.Committed = max(v.Committed, note.Committed)
		// A member stores an image, its own or a copy, only once it has applied that position.
		for _, image := range v.Images.List() {
			if image.Position <= v.Last {
				v.Committed = max(v.Committed, image.Position)
			}
		}
	}
	votes, err := consensus.ReadVotes(v.fs, v.fs.PathJoin(v.in(StoreDir), VotesFile))
	if err != nil {
		return err
	}
	if v.Lost == nil {
		// A member votes only on what it has applied.
		v.Committed, v.Confirmed = max(v.Committed, votes.Votes.Last), votes.Votes.Between(0, min(votes.Confirmed, v.Last))
	}
	v.Committed = min(v.Committed, v.Last)
	v.log.Commit(v.Last) // so that Read can show the rest
	v.reader = engine.NewReader(v.log.Log)
	return nil
}

// Read returns an entry, committed or not, which is valid until the next Read.
func (v *View) Read(position lockstep.Position) (control.Entry, error) {
	if v.copied != nil {
		return v.copied(position)
	}
	entry, ok, err := v.reader.Read(position)
	if err == nil && !ok {
		err = fmt.Errorf("the log starts at entry %d, and no longer holds %d", v.First, position)
	}
	return entry, err
}

// Oldest returns the oldest position from which the log can be replayed: 0 if it is whole, or else that of a
// sound image. The bad ones that it passes over are added to Mendable.
func (v *View) Oldest() (lockstep.Position, error) {
	if v.First == 1 {
		return 0, nil
	}
	var faults []error
	for _, image := range slices.Backward(v.Images.List()) {
		if image.Position+1 < v.First {
			continue
		}
		err := v.Images.Verify(image)
		if err == nil {
			v.Mendable = append(v.Mendable, faults...)
			return image.Position, nil
		} else if !errors.Is(err, snapshot.ErrDamaged) && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		faults = append(faults, err)
	}
	return 0, errors.Join(disk.Lostf("the log in %s starts at entry %d, and there is no sound image that it follows", v.Path, v.First), errors.Join(faults...))
}

// Close lets a node have the directory again.
func (v *View) Close() (err error) {
	if v.log != nil {
		err = v.log.Close()
	}
	if v.streams != nil {
		err = errors.Join(err, v.streams.Close())
	}
	return errors.Join(err, v.unlock())
}
