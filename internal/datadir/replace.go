package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// ReplaceStep tells an operator how to give a member a new directory.
func ReplaceStep(member lockstep.MemberID) string {
	return fmt.Sprintf(`replace this member: run "lockstep member replace %d", and start the node again, which gets its data from the other members`, member)
}

// HasLeftovers reports whether a directory without an identity has a log or streams. They may be on a disk that has
// outlived the rest, or a crash may have interrupted a format. The log would stop the format, and the events,
// which may be those of a replica that had diverged, would be served. A whole directory, such as one that was mounted
// while the node waited to join, has no leftovers.
func HasLeftovers(l Layout) bool {
	return checkNeverStarted(l) == nil && (l.Holds(LogDir) || l.Holds(StreamDir))
}

// move is the setting aside of some subdirectories. It is stored before it begins, so a start can finish it.
type move struct {
	// To is the name of the directory that takes the files.
	To   string   `json:"to"`
	Dirs []string `json:"dirs"`
}

// moveTimeLayout is that of the time which ends a move's To.
const moveTimeLayout = "20060102-150405.000"

func newMove(prefix string, dirs ...string) *move {
	return &move{To: prefix + time.Now().UTC().Format(moveTimeLayout), Dirs: dirs}
}

// SetAside moves the files of a member that is being replaced into a new subdirectory. It takes the lock itself.
// The node never removes those of an operator's replacement, or of a member that has diverged. Those of a repair go when
// the next needs their place.
func SetAside(l Layout, logger *slog.Logger) error {
	return withLock(l, func() error {
		r, err := ReadRepairs(l)
		if err != nil {
			return err
		}
		switch {
		case r.Rebuild == nil, l.exists(evidenceDir):
			r = Repairs{Moving: newMove(disk.ReplacedPrefix, dataDirs()...)} // an operator has stepped in, so the count starts again
		case r.Rebuild.Moved:
			r.Moving = newMove(disk.ReplacedPrefix, dataDirs()...) // these are leftovers, and must not displace the damaged files
		default:
			r.Moving, r.Rebuild.Moved = newMove(disk.DamagedPrefix, dataDirs()...), true
		}
		return r.move(l, logger)
	})
}

// finishMove completes a move that a crash has interrupted, if there is one. It takes the lock itself.
func finishMove(l Layout, logger *slog.Logger) error {
	if r, err := ReadRepairs(l); err != nil || r.Moving == nil {
		return err
	}
	return withLock(l, func() error {
		r, err := ReadRepairs(l)
		if err != nil || r.Moving == nil {
			return err
		}
		return r.move(l, logger)
	})
}

func withLock(l Layout, do func() error) error {
	if err := disk.MakeDir(l.FS, l.Path(StoreDir)); err != nil {
		return disk.Failedf("making %s: %w", l.Path(StoreDir), err)
	}
	unlock, err := disk.Lock(l.FS, l.Path(StoreDir))
	if err != nil {
		return err
	}
	return errors.Join(do(), unlock())
}

// move stores r, carries out r.Moving, and stores r without it. It can be repeated. The caller holds the lock.
func (r Repairs) move(l Layout, logger *slog.Logger) error {
	if err := r.Save(l); err != nil {
		return err
	}
	to := r.Moving.To
	var err error
	if strings.HasPrefix(to, disk.DamagedPrefix) {
		err = removeDamagedBut(l, to)
	}
	for _, dir := range r.Moving.Dirs {
		if err == nil {
			err = moveDir(l, dir, to)
		}
	}
	if err != nil {
		return disk.Failedf("moving this member's old files to %s: %w", l.Path(to), err)
	}
	logger.Warn("this member's old files are moved aside; remove them once they are of no more use", "to", l.Path(to), "dirs", r.Moving.Dirs)
	r.Moving = nil
	return r.Save(l)
}

// moveDir renames a subdirectory into the directory to. A link or a mount point must stay where it is, so its files go
// into a directory of that name within it, which also keeps them on their own disk.
func moveDir(l Layout, dir, to string) error {
	files, target := l.FS, l.FS.PathJoin(l.Path(to), dir)
	names, err := disk.ListOwn(files, l.Path(dir))
	names = slices.DeleteFunc(names, func(name string) bool { return name == disk.LockName })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if _, err := files.Stat(target); err == nil && len(names) == 0 {
		return nil // the store has been moved, and its directory made again to hold the lock
	}
	if !isLink(l.Path(dir)) {
		if err := disk.MakeDir(files, l.Path(to)); err != nil {
			return err
		}
		err := files.Rename(l.Path(dir), target)
		if err == nil {
			return cmp.Or(disk.SyncDir(files, l.Path(to)), disk.SyncDir(files, l.Root))
		} else if !errors.Is(err, syscall.EBUSY) && !errors.Is(err, syscall.EXDEV) {
			return err
		}
	}
	within := files.PathJoin(l.Path(dir), to)
	if err := disk.MakeDir(files, within); err != nil {
		return err
	}
	for _, name := range names {
		if err := files.Rename(files.PathJoin(l.Path(dir), name), files.PathJoin(within, name)); err != nil {
			return err
		}
	}
	return cmp.Or(disk.SyncDir(files, within), disk.SyncDir(files, l.Path(dir)))
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}
