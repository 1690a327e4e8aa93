package archive

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"math"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

const (
	// incomingFolder holds a directory's objects until they are whole.
	incomingFolder = "incoming"
	// abandonedAfter is the age at which a file there counts as left by a crash.
	abandonedAfter = time.Hour
)

// directory is a Store in a file system that has hard links, which is how a name is taken only if it is free.
type directory struct {
	fs   vfs.FS
	root string

	mu      sync.Mutex
	sweptAt time.Time
}

func (d *directory) path(name string) string { return d.fs.PathJoin(d.root, name) }

func (d *directory) Create(ctx context.Context, name string, content io.Reader, _ int64) error {
	d.sweep()
	temporary := d.path(path.Join(incomingFolder, rand.Text()))
	var file vfs.File
	err := d.within(incomingFolder, func() (err error) {
		file, err = d.fs.Create(temporary, vfs.WriteCategoryUnspecified)
		return err
	})
	if err != nil {
		return err
	}
	defer func() { _ = d.fs.Remove(temporary) }() // or else a sweep does
	file = disk.Streaming(file)
	_, err = io.Copy(untilDone{ctx, file}, content)
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	folder := path.Dir(name)
	if err := d.within(folder, func() error { return d.fs.Link(temporary, d.path(name)) }); err != nil {
		return err
	}
	return d.Sync(folder)
}

// within makes the folder if the action fails for want of it.
func (d *directory) within(folder string, action func() error) error {
	if err := action(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := disk.MakeDir(d.fs, d.path(folder)); err != nil {
		return err
	}
	return action()
}

type untilDone struct {
	ctx context.Context
	to  io.Writer
}

func (u untilDone) Write(p []byte) (int, error) {
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	return u.to.Write(p)
}

// sweep ignores failures, which cost only space.
func (d *directory) sweep() {
	d.mu.Lock()
	due := time.Since(d.sweptAt) > abandonedAfter
	if due {
		d.sweptAt = time.Now()
	}
	d.mu.Unlock()
	if !due {
		return
	}
	names, _ := d.fs.List(d.path(incomingFolder))
	for _, name := range names {
		file := d.path(path.Join(incomingFolder, name))
		if info, err := d.fs.Stat(file); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = d.fs.Remove(file)
		}
	}
}

func (d *directory) Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	file, err := d.fs.Open(d.path(name))
	if err != nil {
		return nil, err
	}
	if length == 0 {
		length = math.MaxInt64 - offset
	}
	return readCloser{io.NewSectionReader(file, offset, length), file}, nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

func (d *directory) List(_ context.Context, folder string) ([]string, error) {
	names, err := disk.ListOwn(d.fs, d.path(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	slices.Sort(names)
	return names, err
}

func (d *directory) Remove(_ context.Context, name string) error {
	if err := d.fs.Remove(d.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d *directory) Sync(folder string) error { return disk.SyncDir(d.fs, d.path(folder)) }

func (*directory) Close() {}
