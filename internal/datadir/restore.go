package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// CheckNotRestoring refuses a directory into which a restore has begun and not finished. Even a cluster of one
// must not take that for a new one.
func CheckNotRestoring(l Layout) error {
	switch _, err := l.FS.Stat(l.Path(restoringDir)); {
	case err == nil:
		return fmt.Errorf("a restore or recovery into %s has not finished; wait for it, or run it again", l.Root)
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR):
		return disk.Failedf("looking into %s: %w", l.Root, err)
	}
	return nil
}

// CheckRestorable refuses a directory that holds data, unless that is what an unfinished restore has left.
func CheckRestorable(l Layout) error {
	if err := checkLinks(l); err != nil || l.exists(restoringDir) {
		return err
	}
	return eachFile(l, func(path string) error {
		return fmt.Errorf("%s holds a node's data, and is not overwritten; move it away, or give the config another dir (%s: %w)", l.Root, path, fs.ErrExist)
	})
}

// Restore makes the directories of a new cluster, and lets none start before all are whole. Each gets the given
// identity, with its own Format, Member and Directory, and is then given to fill, which writes the data.
func Restore(targets []Options, id Identity, fill func(*Dir) error) error {
	for _, o := range targets {
		unlock, err := beginRestore(o.Layout)
		if err != nil {
			return err
		}
		defer func() { _ = unlock() }() // nothing was written through it
	}
	drawn := drawDirectoryIDs(targets)
	for _, o := range targets {
		id.Format, id.Member, id.Directory = FormatVersion, o.Member, drawn[o.Member]
		if err := restoreOne(o, id, drawn, fill); err != nil {
			return fmt.Errorf("%s is unfinished, and does not start; run this again: %w", o.Layout.Root, err)
		}
	}
	for _, o := range targets {
		l := o.Layout
		if err := errors.Join(l.FS.RemoveAll(l.Path(restoringDir)), disk.SyncDir(l.FS, l.Root)); err != nil {
			return err
		}
	}
	return nil
}

// beginRestore leaves the directory marked as unfinished, locked and empty.
func beginRestore(l Layout) (unlock func() error, err error) {
	if err := CheckRestorable(l); err != nil {
		return nil, err
	}
	if err := disk.MakeDir(l.FS, l.Path(restoringDir)); err != nil {
		return nil, err
	}
	if unlock, err = disk.Lock(l.FS, l.Path(restoringDir)); err != nil {
		return nil, err
	}
	// A repair that was under way belongs to the old cluster.
	if err := errors.Join(eachFile(l, l.FS.RemoveAll), l.FS.RemoveAll(l.Path(repairsFile)), disk.SyncDir(l.FS, l.Root)); err != nil {
		return nil, errors.Join(err, unlock())
	}
	return unlock, nil
}

func restoreOne(o Options, id Identity, together map[lockstep.MemberID]ids.Directory, fill func(*Dir) error) (err error) {
	d, err := openStore(o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	d.Identity = id
	if err := fill(d); err != nil {
		return err
	}
	return d.finishFormat(together)
}

// eachFile visits what the data's directories hold, the store's first. They themselves may be links, or disks of their own.
func eachFile(l Layout, visit func(path string) error) error {
	for _, dir := range slices.Backward(dataDirs()) {
		names, err := disk.ListOwn(l.FS, l.Path(dir))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		for _, name := range names {
			if err == nil {
				err = visit(l.FS.PathJoin(l.Path(dir), name))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
