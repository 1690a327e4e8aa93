package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

// Each subdirectory may be a mount point, or a link to another disk. One whose disk is not mounted must not pass for
// lost data: the node would forget its images or its events, or be rebuilt, and write to the disk underneath.

// mountsKey holds the subdirectories that were mount points when the directory was last opened.
const mountsKey = "mounts"

// Holds reports whether a subdirectory has any of a node's files, other than a lock. One that cannot be listed may have.
func (l Layout) Holds(dir string) bool {
	names, err := disk.ListOwn(l.FS, l.Path(dir))
	return slices.ContainsFunc(names, func(name string) bool { return name != disk.LockName }) || (err != nil && !errors.Is(err, fs.ErrNotExist))
}

// checkLinks refuses a subdirectory that is a link to nothing.
func checkLinks(l Layout) error {
	for _, dir := range dataDirs() {
		if target, err := os.Readlink(l.Path(dir)); err == nil {
			if _, err := os.Stat(l.Path(dir)); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%s is a link to %s, which does not exist; mount its disk, or make that directory if the disk is new", l.Path(dir), target)
			}
		}
	}
	return nil
}

// checkMounts refuses a subdirectory that was a mount point, and is now an ordinary empty directory. One that has
// files has been copied there, and one that is gone has been removed on purpose.
func checkMounts(l Layout, records *store.Store) error {
	var noted []string
	if _, err := records.Get(mountsKey, &noted); err != nil {
		return err
	}
	for _, dir := range noted {
		if l.exists(dir) && !l.Holds(dir) && !disk.IsMountPoint(l.FS, l.Path(dir)) {
			return fmt.Errorf("%s was a mount point, and is now an empty directory; mount its volume, or remove the directory to do without that", l.Path(dir))
		}
	}
	return nil
}

// noteMounts keeps the subdirectories that are mount points now, for checkMounts.
func (d *Dir) noteMounts() error {
	mounts := slices.DeleteFunc(dataDirs(), func(dir string) bool { return !disk.IsMountPoint(d.Layout.FS, d.Layout.Path(dir)) })
	var noted []string
	if _, err := d.Store.Get(mountsKey, &noted); err != nil || slices.Equal(noted, mounts) {
		return err
	}
	return d.Store.Put(mountsKey, mounts)
}
