package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// ReplaceStep tells an operator how to give a member a new directory.
func ReplaceStep(member lockstep.MemberID) string {
	return fmt.Sprintf(`replace this member: run "lockstep member replace %d", and start the node again, which gets its data from the other members`, member)
}

// HasLeftovers reports whether a directory without an identity has a log or streams. They may be on a disk that has
// outlived the rest, or a crash may have kept SetAside from moving them. The log would stop the format, and the events,
// which may be those of a replica that had diverged, would be served. A whole directory, such as one that was mounted
// while the node waited to join, has no leftovers.
func HasLeftovers(l Layout) bool {
	return checkNeverStarted(l) == nil && slices.ContainsFunc([]string{LogDir, StreamDir}, func(dir string) bool {
		names, _ := l.FS.List(l.Path(dir)) // one that cannot be read fails the start later
		return slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" })
	})
}

// SetAside moves the files of a member that is being replaced into a new subdirectory. It takes the lock itself.
func SetAside(l Layout, logger *slog.Logger) (err error) {
	if err := disk.MakeDir(l.FS, l.Path(StoreDir)); err != nil {
		return disk.Failedf("making %s: %w", l.Path(StoreDir), err)
	}
	unlock, err := disk.Lock(l.FS, l.Path(StoreDir))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	for _, name := range dataDirs() {
		if info, err := os.Lstat(l.Path(name)); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return fmt.Errorf("this member is invited to join again, and %s is a link, so its old files cannot be moved aside; "+
				"empty the data directory and those that it links to, then start the node again", l.Path(name))
		}
	}
	aside := l.Path("replaced-" + time.Now().UTC().Format("20060102-150405.000"))
	err = disk.MakeDir(l.FS, aside)
	for _, name := range dataDirs() {
		if _, absent := l.FS.Stat(l.Path(name)); err == nil && !errors.Is(absent, fs.ErrNotExist) {
			err = cmp.Or(l.FS.Rename(l.Path(name), l.FS.PathJoin(aside, name)), disk.SyncDir(l.FS, aside), disk.SyncDir(l.FS, l.Root))
		}
	}
	if err != nil {
		return fmt.Errorf("this member is invited to join again, and its old files cannot be moved to %s: %w; "+
			"empty the data directory, then start the node again", aside, err)
	}
	logger.Warn("this member is being replaced, so its old files are moved aside; remove them once they are of no more use", "to", aside)
	return nil
}
