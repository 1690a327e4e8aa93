package log

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

const (
	segmentSuffix = ".seg"
	tailSuffix    = ".tail"
	spareSuffix   = ".spare"
	tempSuffix    = ".tmp"
)

// file is an open segment or tail.
type file struct {
	fileHeader
	path string

	// Guarded by Log.mu. The file's live entries run from the end of the file before it up to end.
	// hasState is set once a frame of the segment has recorded the Raft state and the marker.
	end      lockstep.Position
	hasState bool

	// size and synced belong to whoever writes the file. synced is set while all of it, and its size, is known to be
	// durable. At first that is not known, since the process that wrote it may have crashed.
	size   int64
	synced bool
	// written is the writer's too. Beyond it the file may have space that has never been written. It only affects speed.
	written int64
	// spare is the path that a dropped segment is to be reused under. Log.filesMu guards it.
	spare string

	// direct is set while the file bypasses the page cache, and takes only aligned I/O.
	direct atomic.Bool
	// gaveUpDirect is set once O_DIRECT has been turned off, since a call was refused.
	gaveUpDirect atomic.Bool
	alignedMu    sync.Mutex
	aligned      scratch // for reads

	// closeMu lets reads finish before the file is closed, which comes before any reuse.
	closeMu sync.RWMutex
	closed  bool
	handle  vfs.File
}

// readAt fills b, or returns errClosed if the file has been given up.
func (f *file) readAt(b []byte, offset int64) error {
	f.closeMu.RLock()
	defer f.closeMu.RUnlock()
	if f.closed {
		return errClosed
	}
	read := f.handle.ReadAt
	if f.direct.Load() {
		read = f.readAligned
	}
	if n, err := read(b, offset); n < len(b) {
		if err == nil || errors.Is(err, io.EOF) {
			return lateDamage(f.path, offset+int64(n), "the file ends early")
		}
		return disk.Failedf("log: read %s at offset %d: %w", f.path, offset, err)
	}
	return nil
}

func (f *file) writeAt(b []byte, offset int64) error {
	f.synced = false
	_, err := f.handle.WriteAt(b, offset)
	if f.giveUpDirect(err) {
		_, err = f.handle.WriteAt(b, offset)
	}
	if err != nil {
		return f.writeError(offset, err)
	}
	f.size = max(f.size, offset+int64(len(b)))
	return nil
}

func (f *file) writeError(offset int64, err error) error {
	return disk.Failedf("log: write %s at offset %d: %w", f.path, offset, err)
}

func (f *file) sync() error {
	if err := f.handle.SyncData(); err != nil {
		return disk.Failedf("log: sync %s: %w", f.path, err)
	}
	f.synced = true
	return nil
}

func (f *file) writeDurably(b []byte, offset int64) error {
	if err := f.writeAt(b, offset); err != nil {
		return err
	}
	return f.sync()
}

// overwriteDurably is writeDurably, but blocks no thread if it can help it. An overwrite makes only its own bytes
// durable, so it is used only when they are all that a sync would have to cover.
func (f *file) overwriteDurably(q *disk.Queue, b []byte, offset int64) error {
	if handle, ok := f.handle.(disk.Overwriter); ok && !f.gaveUpDirect.Load() && f.synced && offset+int64(len(b)) <= f.size {
		if done, err := handle.Overwrite(q, b, offset); err != nil {
			return f.writeError(offset, err)
		} else if done {
			return nil
		}
	}
	return f.writeDurably(b, offset)
}

func (f *file) close() error {
	f.closeMu.Lock()
	defer f.closeMu.Unlock()
	if f.closed {
		return nil
	}
	f.closed = true
	if err := f.handle.Close(); err != nil {
		return disk.Failedf("log: close %s: %w", f.path, err)
	}
	return nil
}

// directory is where a log's files are. Each is named by sixteen hex digits and a suffix.
type directory struct {
	fs   vfs.FS
	path string
}

func (d directory) name(number uint64, suffix string) string {
	return d.fs.PathJoin(d.path, fmt.Sprintf("%016x%s", number, suffix))
}

// list returns the numbers of the files in ascending order, by suffix.
func (d directory) list() (map[string][]uint64, error) {
	names, err := d.fs.List(d.path)
	if err != nil {
		return nil, disk.Failedf("log: list %s: %w", d.path, err)
	}
	slices.Sort(names)
	found := map[string][]uint64{}
	for _, name := range names {
		digits, suffix, _ := strings.Cut(name, ".")
		if n, err := strconv.ParseUint(digits, 16, 64); err == nil && len(digits) == 16 {
			found["."+suffix] = append(found["."+suffix], n)
		}
	}
	return found, nil
}

// open opens a file for reading and writing, and creates it if there is none.
func (d directory) open(path string) (*file, error) {
	handle, err := d.fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, disk.Failedf("log: open %s: %w", path, err)
	}
	info, err := handle.Stat()
	if err != nil {
		return nil, errors.Join(disk.Failedf("log: stat %s: %w", path, err), handle.Close())
	}
	return &file{path: path, handle: handle, size: info.Size(), written: info.Size()}, nil
}

// publish durably gives a synced file its real name. Nothing else may be using f.
func (d directory) publish(f *file, path string) error {
	if err := d.fs.Rename(f.path, path); err != nil {
		return disk.Failedf("log: rename %s to %s: %w", f.path, path, err)
	}
	f.path = path
	return d.sync()
}

func (d directory) remove(path string) error {
	if err := d.fs.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return disk.Failedf("log: remove %s: %w", path, err)
	}
	return nil
}

func (d directory) sync() error {
	handle, err := d.fs.OpenDir(d.path)
	if err == nil {
		err = errors.Join(handle.Sync(), handle.Close())
	}
	if err != nil {
		return disk.Failedf("log: sync directory %s: %w", d.path, err)
	}
	return nil
}
