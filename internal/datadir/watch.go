package datadir

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// logCheckInterval is longer than that of the other checks, since this one reads from the disk.
const logCheckInterval = 500 * time.Millisecond

// Watch notices files that are removed or replaced under a running node. The node could go on writing to them
// through its handles, and acknowledge what no restart would find.
type Watch struct {
	Layout  Layout
	Log     *log.Log
	Images  *snapshot.Store
	Streams *streamstore.Store

	// inodes has the paths that were there at the last check.
	inodes map[string]uint64

	segments   log.Watch
	logChecked time.Time
}

// paths lists what the node holds at the moment. It replaces none of them under the same name.
func (w *Watch) paths() []string {
	l := w.Layout
	paths := []string{l.Path(StoreDir), l.Path(LogDir), l.Path(ImageDir), l.Path(RaftDir), l.InStore(AcksFile), l.InStore(VotesFile)}
	return slices.Concat(paths, w.Log.Paths(), w.Streams.Paths())
}

// imagePaths is apart, since an image may be taken again under the same name. Only its absence counts.
func (w *Watch) imagePaths() (paths []string) {
	for _, image := range w.Images.List() {
		paths = append(paths, w.Images.Path(image.Position))
	}
	return paths
}

// Check returns an error if a file is gone or is another. One goroutine at a time may call it.
func (w *Watch) Check() error {
	files, inodes := w.Layout.FS, map[string]uint64{}
	held := w.paths()
	for _, path := range slices.Concat(held, w.imagePaths()) {
		info, err := files.Stat(path)
		// The node takes a file off its lists before it removes it.
		if errors.Is(err, fs.ErrNotExist) && slices.Contains(slices.Concat(w.paths(), w.imagePaths()), path) {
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
	return w.segments.Check(w.Log)
}
