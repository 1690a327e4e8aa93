package testkit

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// SlowDisk makes the file systems that it wraps slow, or has them hang. Reads and unsynced writes never wait, as
// if the page cache took them. The zero value has no fault, and is safe for concurrent use.
//
// Pebble and dragonboat hold mutexes across some of their work on files, and a wait there would stop simulated time.
// So of the operations made within their calls, only two wait: the sync of Pebble's WAL, and the storing of a step of Raft.
type SlowDisk struct {
	// RealTime, if it is set before the first use, makes the rest of those operations wait too.
	RealTime bool

	mu     sync.Mutex
	faults []*diskFault
}

type diskFault struct {
	dir string
	// delay is 0 for a hang.
	delay  time.Duration
	lifted chan struct{}
}

// Delay adds a positive time to each sync and each durable write under a directory, until lift is called. An empty dir is
// the whole disk.
func (s *SlowDisk) Delay(dir string, delay time.Duration) (lift func()) {
	fault := &diskFault{dir: dir, delay: delay, lifted: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, fault)
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.faults = slices.DeleteFunc(s.faults, func(other *diskFault) bool { return other == fault })
		close(fault.lifted)
	})
}

// Hang holds each sync, durable write and change of a name under a directory, until lift is called. An empty dir is the
// whole disk. A node cannot be closed while it waits for its disk.
func (s *SlowDisk) Hang(dir string) (lift func()) { return s.Delay(dir, 0) }

// awaitHangs returns once the path is under no hang.
func (s *SlowDisk) awaitHangs(path string) {
	for hang := s.find(path, true); hang != nil; hang = s.find(path, true) {
		<-hang.lifted
	}
}

// awaitDelay waits for the longest delay on the path.
func (s *SlowDisk) awaitDelay(path string) {
	if fault := s.find(path, false); fault != nil {
		select {
		case <-time.After(fault.delay):
		case <-fault.lifted:
		}
	}
}

func (s *SlowDisk) find(path string, hang bool) (worst *diskFault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.faults {
		covers := f.dir == "" || path == f.dir || strings.HasPrefix(path, f.dir+string(filepath.Separator))
		if covers && hang == (f.delay == 0) && (worst == nil || f.delay > worst.delay) {
			worst = f
		}
	}
	if worst != nil && !s.RealTime && mayHoldForeignMutex() {
		return nil
	}
	return worst
}

// mayHoldForeignMutex goes by the calling goroutine's stack, from the innermost call outwards.
func mayHoldForeignMutex() bool {
	var callers [64]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	foreign := false
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		switch name := frame.Function; {
		case strings.HasSuffix(name, "record.(*LogWriter).flushLoop"), strings.HasSuffix(name, ".SaveRaftState"):
			return false
		case strings.HasPrefix(name, "github.com/cockroachdb/pebble/v2/vfs."):
		case strings.HasPrefix(name, "github.com/cockroachdb/pebble"), strings.HasPrefix(name, "github.com/lni/dragonboat"):
			foreign = true
		}
	}
	return foreign
}

// Wrap returns fs with the disk's faults. It may be real or in memory, and its files keep their asynchronous writes.
func (s *SlowDisk) Wrap(fs vfs.FS) vfs.FS { return &slowFS{FS: fs, disk: s} }

type slowFS struct {
	vfs.FS
	disk *SlowDisk
}

func (fs *slowFS) wrap(path string, file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return &slowFile{File: file, disk: fs.disk, path: path}, nil
}

func (fs *slowFS) OpenDir(path string) (vfs.File, error) {
	file, err := fs.FS.OpenDir(path)
	return fs.wrap(path, file, err)
}

func (fs *slowFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	fs.disk.awaitHangs(path)
	file, err := fs.FS.Create(path, category)
	return fs.wrap(path, file, err)
}

func (fs *slowFS) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := fs.FS.OpenReadWrite(path, category, options...)
	return fs.wrap(path, file, err)
}

func (fs *slowFS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	fs.disk.awaitHangs(to)
	file, err := fs.FS.ReuseForWrite(from, to, category)
	return fs.wrap(to, file, err)
}

func (fs *slowFS) MkdirAll(path string, mode os.FileMode) error {
	fs.disk.awaitHangs(path)
	return fs.FS.MkdirAll(path, mode)
}

func (fs *slowFS) Link(from, to string) error {
	fs.disk.awaitHangs(to)
	return fs.FS.Link(from, to)
}

func (fs *slowFS) Rename(from, to string) error {
	fs.disk.awaitHangs(to)
	return fs.FS.Rename(from, to)
}

func (fs *slowFS) Remove(path string) error {
	fs.disk.awaitHangs(path)
	return fs.FS.Remove(path)
}

func (fs *slowFS) RemoveAll(path string) error {
	fs.disk.awaitHangs(path)
	return fs.FS.RemoveAll(path)
}

type slowFile struct {
	vfs.File
	disk *SlowDisk
	path string
}

// Unwrap makes it a disk.Wrapper.
func (f *slowFile) Unwrap() vfs.File { return f.File }

func (f *slowFile) sync(do func() error) error {
	f.disk.awaitHangs(f.path)
	f.disk.awaitDelay(f.path)
	return do()
}

func (f *slowFile) Sync() error     { return f.sync(f.File.Sync) }
func (f *slowFile) SyncData() error { return f.sync(f.File.SyncData) }

// Overwrite is delayed only once it is done, since one that is declined is followed by a sync.
func (f *slowFile) Overwrite(q *disk.Queue, p []byte, offset int64) (bool, error) {
	file, ok := f.File.(disk.Overwriter)
	if !ok {
		return false, nil
	}
	f.disk.awaitHangs(f.path)
	done, err := file.Overwrite(q, p, offset)
	if done {
		f.disk.awaitDelay(f.path)
	}
	return done, err
}
