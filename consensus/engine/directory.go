package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Dragonboat ties its directory to a place: it keeps snapshots under the host's name, checks that name
// against a file, and records each snapshot's full path. A data directory must be free to move, and a
// container's name changes with every start, so the engine undoes all three.

// snapshotDepth is how many elements a snapshot file's path has below the host's directory.
const snapshotDepth = 5

// hostDirectory is where, within dragonboat's directory, this host keeps its snapshots.
type hostDirectory struct {
	files vfs.FS
	path  string
}

// adoptDirectory makes dragonboat's directory this host's. It can be repeated after a crash.
func adoptDirectory(files vfs.FS, dir string, self ids.Replica) (d hostDirectory, err error) {
	host, err := os.Hostname()
	if err != nil {
		return d, err
	}
	d = hostDirectory{files: files, path: files.PathJoin(dir, host)}
	names, err := files.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return d, nil
	} else if err != nil {
		return d, err
	}
	for _, name := range names {
		path := files.PathJoin(dir, name)
		switch name {
		// These say nothing that the node's identity does not, and are written in a way that a power cut can tear.
		case "dragonboat.ds", "NODEHOST.ID":
			err = files.Remove(path)
		case host:
		default:
			// Only a host's directory has one for the deployment.
			if _, notHosts := files.Stat(files.PathJoin(path, fmt.Sprintf("%020d", deployment))); notHosts == nil {
				err = files.Rename(path, d.path)
			}
		}
		if err != nil {
			return d, err
		}
	}
	return d, errors.Join(d.removeFlagFiles(self), disk.SyncDir(files, dir))
}

// removeFlagFiles spares dragonboat from reading them, and panicking at a bad one. A flag says that its
// snapshot may not be in the log yet; without one, dragonboat looks at the log all the same.
func (d hostDirectory) removeFlagFiles(self ids.Replica) error {
	files := d.files
	dir := d.snapshots(self)
	names, err := files.List(dir)
	for _, name := range names {
		if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			err = files.Remove(files.PathJoin(dir, name, "dragonboat.snapshot.message"))
		}
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

// snapshots has a directory for each snapshot.
func (d hostDirectory) snapshots(self ids.Replica) string {
	return d.files.PathJoin(d.path, fmt.Sprintf("%020d", deployment), "snapshot-part-1", fmt.Sprintf("snapshot-%d-%d", shard, self))
}

// newSnapshotPath is where dragonboat looks for the file of the snapshot at an index.
func (d hostDirectory) newSnapshotPath(self ids.Replica, index uint64) string {
	name := fmt.Sprintf("snapshot-%016X", index)
	return d.files.PathJoin(d.snapshots(self), name, name+snapshotSuffix)
}

// snapshotPath is where a snapshot file is now, given where it was written.
func (d hostDirectory) snapshotPath(recorded string) string {
	parts := strings.Split(filepath.ToSlash(recorded), "/")
	return filepath.Join(d.path, filepath.Join(parts[max(len(parts)-snapshotDepth, 0):]...))
}
