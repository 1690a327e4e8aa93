package cluster

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/datadir"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/log"
)

// logCheckInterval is longer than that of the other checks, since this one reads from the disk.
const logCheckInterval = 500 * time.Millisecond

// fileWatch notices files that are removed or replaced under a running node. The node could go on writing to them
// through its handles, and acknowledge what no restart would find.
type fileWatch struct {
	node *Node
	// inodes has the paths that were there at the last check.
	inodes map[string]uint64

	log        log.Watch
	logChecked time.Time
}

// paths lists what the node holds at the moment. It replaces none of them under the same name.
func (w *fileWatch) paths() []string {
	d := w.node.directory
	paths := []string{d.path(storeDir), d.path(logDir), d.path(imageDir), d.path(raftDir), d.inStore(datadir.AcksFile), d.inStore(datadir.VotesFile)}
	return slices.Concat(paths, w.node.log.Paths(), w.node.streams.Paths())
}

// images may be taken again under the same name, so only their absence counts.
func (w *fileWatch) images() (paths []string) {
	for _, image := range w.node.images.List() {
		paths = append(paths, w.node.images.Path(image.Position))
	}
	return paths
}

func (w *fileWatch) check() error {
	files, inodes := w.node.directory.env.FS, map[string]uint64{}
	held := w.paths()
	for _, path := range slices.Concat(held, w.images()) {
		info, err := files.Stat(path)
		// The node takes a file off its lists before it removes it.
		if errors.Is(err, fs.ErrNotExist) && slices.Contains(slices.Concat(w.paths(), w.images()), path) {
			return disk.Failedf("%s has been removed while the node was running", path)
		} else if err != nil || !slices.Contains(held, path) {
			continue // any other trouble shows when the file is used
		}
		inodes[path] = disk.Inode(info)
		if before, known := w.inodes[path]; known && before != inodes[path] {
			return disk.Failedf("%s has been replaced while the node was running", path)
		}
	}
	w.inodes = inodes
	if time.Since(w.logChecked) < logCheckInterval {
		return nil
	}
	w.logChecked = time.Now()
	return w.log.Check(w.node.log)
}
