package power

import (
	"io"
	"math/rand/v2"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const sectorBytes = 512

// operation is a change to a disk that is about to be made.
type operation struct {
	name, path string
	// tear, for a write, carries out some of it.
	tear func(*rand.Rand)
}

// hookedFS calls before ahead of each change, and makes the change unless that returns an error.
// Pebble's errorfs does as much, but does not show a write's bytes, which are needed to tear it.
type hookedFS struct {
	vfs.FS
	before func(operation) error
	// cutting is held during a CrashClone.
	cutting sync.Locker
}

func (fs hookedFS) open(name, path string, open func() (vfs.File, error)) (vfs.File, error) {
	if err := fs.before(operation{name: name, path: path}); err != nil {
		return nil, err
	}
	file, err := open()
	if err != nil {
		return nil, err
	}
	return &hookedFile{File: file, path: path, before: fs.before}, nil
}

func (fs hookedFS) change(name, path string, change func() error) error {
	if err := fs.before(operation{name: name, path: path}); err != nil {
		return err
	}
	return change()
}

func (fs hookedFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.open("create", path, func() (vfs.File, error) { return fs.FS.Create(path, category) })
}

func (fs hookedFS) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return fs.open("open", path, func() (vfs.File, error) { return fs.FS.OpenReadWrite(path, category, options...) })
}

func (fs hookedFS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.open("reuse", from, func() (vfs.File, error) { return fs.FS.ReuseForWrite(from, to, category) })
}

func (fs hookedFS) OpenDir(path string) (vfs.File, error) {
	file, err := fs.FS.OpenDir(path)
	if err != nil {
		return nil, err
	}
	return &hookedFile{File: file, path: path, before: fs.before}, nil
}

func (fs hookedFS) Rename(from, to string) error {
	return fs.change("rename", from, func() error { return fs.FS.Rename(from, to) })
}

// Link must not meet a CrashClone, since MemFS takes its read lock twice in it, and would deadlock.
func (fs hookedFS) Link(from, to string) error {
	return fs.change("link", from, func() error {
		fs.cutting.Lock()
		defer fs.cutting.Unlock()
		return fs.FS.Link(from, to)
	})
}

func (fs hookedFS) Remove(path string) error {
	return fs.change("remove", path, func() error { return fs.FS.Remove(path) })
}

func (fs hookedFS) RemoveAll(path string) error {
	return fs.change("remove", path, func() error { return fs.FS.RemoveAll(path) })
}

type hookedFile struct {
	vfs.File
	path   string
	before func(operation) error
	offset int64
}

func (f *hookedFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	f.offset += int64(n)
	return n, err
}

func (f *hookedFile) Write(p []byte) (int, error) {
	if err := f.beforeWrite(p, f.offset); err != nil {
		return 0, err
	}
	f.offset += int64(len(p))
	return f.File.Write(p)
}

func (f *hookedFile) WriteAt(p []byte, offset int64) (int, error) {
	if err := f.beforeWrite(p, offset); err != nil {
		return 0, err
	}
	return f.File.WriteAt(p, offset)
}

func (f *hookedFile) beforeWrite(p []byte, offset int64) error {
	return f.before(operation{name: "write", path: f.path, tear: func(random *rand.Rand) { tear(f.File, p, offset, random) }})
}

func (f *hookedFile) Sync() error {
	if err := f.before(operation{name: "sync", path: f.path}); err != nil {
		return err
	}
	return f.File.Sync()
}

func (f *hookedFile) SyncData() error { return f.Sync() }

// tear writes either the bytes up to any one, or any of the sectors. It drops errors, of which a file in memory has none.
func tear(to io.WriterAt, p []byte, offset int64, random *rand.Rand) {
	if random.IntN(2) == 0 {
		_, _ = to.WriteAt(p[:random.IntN(len(p)+1)], offset)
		return
	}
	for len(p) > 0 {
		size := min(len(p), int(sectorBytes-offset%sectorBytes))
		if random.IntN(2) == 0 {
			_, _ = to.WriteAt(p[:size], offset)
		}
		p, offset = p[size:], offset+int64(size)
	}
}

// crash gives what a disk holds after a power cut.
//
// CrashClone keeps all that was synced, and each unsynced block of 4 KiB and each new name by chance. It
// never tears a block, which tear makes up for, and never keeps an unsynced removal, so here the
// directories may first be written back, as a kernel does when it pleases.
func crash(disk *vfs.MemFS, torn bool, random *rand.Rand) *vfs.MemFS {
	if random.IntN(2) == 0 {
		writeBack(disk, "/", random)
	}
	percent := 50 * random.IntN(3)
	if torn {
		percent = 100 - 30*random.IntN(2)
	}
	return disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: random})
}

// writeBack skips what is no directory, or has just been removed.
func writeBack(disk *vfs.MemFS, dir string, random *rand.Rand) {
	names, err := disk.List(dir)
	if err != nil {
		return
	}
	if file, err := disk.OpenDir(dir); err == nil {
		if random.IntN(2) == 0 {
			_ = file.Sync()
		}
		_ = file.Close()
	}
	for _, name := range names {
		writeBack(disk, disk.PathJoin(dir, name), random)
	}
}
