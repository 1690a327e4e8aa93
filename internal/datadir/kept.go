package datadir

import (
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// damagedIn lists the paths of the directories of damaged files that are directly within a path. An operator's
// own files may have names that begin alike, and a link leads to files that the operator has moved away.
func damagedIn(l Layout, path string) (paths []string) {
	names, _ := l.FS.List(path) // what cannot be listed cannot be removed either
	for _, name := range names {
		suffix, found := strings.CutPrefix(name, disk.DamagedPrefix)
		if _, err := time.Parse(moveTimeLayout, suffix); !found || err != nil {
			continue
		}
		aside := l.FS.PathJoin(path, name)
		if info, err := l.FS.Stat(aside); err == nil && info.IsDir() && !isLink(aside) {
			paths = append(paths, aside)
		}
	}
	return paths
}

// removeDamagedBut removes the files that earlier repairs have kept, so that there is never more than one set.
func removeDamagedBut(l Layout, spared string) (err error) {
	paths := damagedIn(l, l.Root)
	for _, dir := range dataDirs() {
		paths = append(paths, damagedIn(l, l.Path(dir))...)
	}
	for _, path := range paths {
		if l.FS.PathBase(path) != spared {
			err = errors.Join(err, l.FS.RemoveAll(path))
		}
	}
	return err
}

// ReleaseDamaged removes files that a repair has kept, from each disk that has fewer than so many bytes free. The
// streams go first, and already when forStreams more are not free. The log and the store, which say most about what
// happened, go last. It reports whether any are left.
func ReleaseDamaged(l Layout, free, forStreams int64, logger *slog.Logger) (left bool) {
	for _, dir := range dataDirs() {
		paths, enough := damagedIn(l, l.Path(dir)), free
		if dir == StreamDir {
			enough += forStreams
		}
		for _, aside := range damagedIn(l, l.Root) {
			paths = append(paths, l.FS.PathJoin(aside, dir))
		}
		for _, path := range paths {
			if _, err := l.FS.Stat(path); err != nil {
				continue
			}
			if disk.Free(l.FS, path) >= enough {
				left = true
			} else if err := l.FS.RemoveAll(path); err != nil {
				logger.Warn("the disk is short of space, and files that a repair has kept cannot be removed", "dir", path, "error", err)
			} else {
				logger.Warn("the disk is short of space, so files that a repair has kept are removed", "dir", path)
			}
		}
	}
	return left
}
