package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// View returns the records that Open would find in dir, as a closed store, and changes nothing there: the
// recovery runs on a copy in memory. Mendable is damage that Open would repair.
func View(fs vfs.FS, dir string) (s *Store, mendable, err error) {
	memory := vfs.NewMem()
	names, err := disk.ListOwn(fs, dir)
	err = errors.Join(err, memory.MkdirAll(dir, 0o700))
	for _, name := range names {
		if err == nil && name != disk.LockName {
			err = copyFile(fs, memory, fs.PathJoin(dir, name))
		}
	}
	if err != nil {
		return nil, nil, disk.Failedf("reading %s: %w", dir, err)
	}
	var warnings bytes.Buffer
	if s, err = Open(memory, dir, slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))); err != nil {
		return nil, nil, err
	}
	err = s.Close()
	if warnings.Len() > 0 {
		mendable = fmt.Errorf("one of the two copies of the records in %s is damaged or missing", dir)
	}
	return s, mendable, err
}

func copyFile(from, to vfs.FS, path string) error {
	if info, err := from.Stat(path); err != nil || !info.Mode().IsRegular() {
		return err
	}
	in, err := from.Open(path)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := to.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
