package testkit

import (
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Mount returns the disk's files. If before is not nil it is called ahead of each change, on the goroutine that makes
// it, and the change fails with the error that it returns.
//
// Pebble's errorfs does as much, but does not show a write's bytes, which are needed to tear it.
func (d *Disk) Mount(before func(DiskOp) error) vfs.FS {
	if before == nil {
		before = func(DiskOp) error { return nil }
	}
	return &mount{FS: d.files, disk: d, before: before}
}

type mount struct {
	vfs.FS
	disk   *Disk
	before func(DiskOp) error
}

func (m *mount) wrap(path string, file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return &mountedFile{File: file, mount: m, path: path}, nil
}

func (m *mount) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := m.FS.Open(path, options...)
	return m.wrap(path, file, err)
}

func (m *mount) OpenDir(path string) (vfs.File, error) {
	file, err := m.FS.OpenDir(path)
	return m.wrap(path, file, err)
}

func (m *mount) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := m.before(DiskOp{Name: "create", Path: path}); err != nil {
		return nil, err
	}
	m.disk.moveIdentities(path, "")
	file, err := m.FS.Create(path, category)
	return m.wrap(path, file, err)
}

func (m *mount) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	if err := m.before(DiskOp{Name: "open", Path: path}); err != nil {
		return nil, err
	}
	file, err := m.FS.OpenReadWrite(path, category, options...)
	return m.wrap(path, file, err)
}

func (m *mount) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := m.before(DiskOp{Name: "reuse", Path: from}); err != nil {
		return nil, err
	}
	m.disk.cloning.Lock()
	defer m.disk.cloning.Unlock()
	file, err := m.FS.ReuseForWrite(from, to, category)
	return m.wrap(to, file, err)
}

func (m *mount) MkdirAll(path string, mode os.FileMode) error {
	if err := m.before(DiskOp{Name: "mkdir", Path: path}); err != nil {
		return err
	}
	return m.FS.MkdirAll(path, mode)
}

func (m *mount) Link(from, to string) error {
	if err := m.before(DiskOp{Name: "link", Path: from}); err != nil {
		return err
	}
	m.disk.cloning.Lock()
	defer m.disk.cloning.Unlock()
	return m.FS.Link(from, to)
}

func (m *mount) Rename(from, to string) error {
	return m.move("rename", from, to, func() error { return m.FS.Rename(from, to) })
}

func (m *mount) Remove(path string) error {
	return m.move("remove", path, "", func() error { return m.FS.Remove(path) })
}

func (m *mount) RemoveAll(path string) error {
	return m.move("remove", path, "", func() error { return m.FS.RemoveAll(path) })
}

func (m *mount) move(name, from, to string, do func() error) error {
	if err := m.before(DiskOp{Name: name, Path: from}); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	m.disk.moveIdentities(from, to)
	return nil
}

type mountedFile struct {
	vfs.File
	mount *mount
	// path is the one by which it was opened.
	path   string
	offset int64
}

// Identity is for disk.Identify.
func (f *mountedFile) Identity() uint64 { return f.mount.disk.identity(f.path) }

func (f *mountedFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	f.offset += int64(n)
	return n, err
}

func (f *mountedFile) Write(p []byte) (int, error) {
	if err := f.beforeWrite(p, f.offset); err != nil {
		return 0, err
	}
	f.offset += int64(len(p))
	return f.File.Write(p)
}

func (f *mountedFile) WriteAt(p []byte, offset int64) (int, error) {
	if err := f.beforeWrite(p, offset); err != nil {
		return 0, err
	}
	return f.File.WriteAt(p, offset)
}

func (f *mountedFile) beforeWrite(p []byte, offset int64) error {
	return f.mount.before(DiskOp{Name: "write", Path: f.path, file: f.File, data: p, offset: offset})
}

func (f *mountedFile) Sync() error {
	if err := f.mount.before(DiskOp{Name: "sync", Path: f.path}); err != nil {
		return err
	}
	return f.File.Sync()
}

func (f *mountedFile) SyncData() error { return f.Sync() }
