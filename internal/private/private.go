// Package private writes, reads and reloads files that only their owner may read, such as keys and tokens, whatever the umask.
package private

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// The modes of all that Lockstep makes.
const (
	FileMode fs.FileMode = 0o600
	DirMode  fs.FileMode = 0o700
)

// maxFileBytes is far above any real key, token or bundle of certificates.
const maxFileBytes = 1 << 20

// MkdirAll makes a directory and its missing parents. It leaves those that exist as they are.
func MkdirAll(dir string) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	dir = filepath.Clean(dir)
	if parent := filepath.Dir(dir); parent != dir {
		if err := MkdirAll(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, DirMode); err != nil {
		if info, statErr := os.Stat(dir); statErr == nil && info.IsDir() {
			return nil
		}
		return err
	}
	return os.Chmod(dir, DirMode)
}

// Create writes a new file. It fails with fs.ErrExist if the name is taken, even by a link.
func Create(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, FileMode)
	if err != nil {
		return err
	}
	if err = fill(file, data); err != nil {
		_ = os.Remove(path)
	}
	return err
}

// Replace writes a file so that a reader sees all of the old content or all of the new.
func Replace(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	err = fill(file, data)
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// Publish gives a finished file its name, durably. It fails with fs.ErrExist if that is taken. The caller
// removes the old name.
func Publish(file *os.File, path string) error {
	if err := file.Sync(); err != nil {
		return err
	}
	err := os.Link(file.Name(), path)
	// Some file systems have no links.
	if _, statErr := os.Lstat(path); err != nil && errors.Is(statErr, fs.ErrNotExist) {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func fill(file *os.File, data []byte) error {
	_, err := file.Write(data)
	return errors.Join(err, file.Chmod(FileMode), file.Sync(), file.Close())
}

// Tighten takes from group and others their access to a tree, if there is one, and reports whether they had any. It
// passes over the names that skip chooses. It leaves the top as it is if that is the superuser's and this process may
// not change it, as with a volume that Kubernetes shares with a pod's group.
func Tighten(top string, skip func(name string) bool) (changed bool, err error) {
	// The separator has the walk follow a top that is a link, say to a disk of its own.
	top += string(filepath.Separator)
	err = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != top && skip(entry.Name()) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil && entry.Type()&fs.ModeSymlink == 0 && isOpen(info) {
			err = os.Chmod(path, info.Mode().Perm()&DirMode)
			if errors.Is(err, fs.ErrPermission) && path == top && isRoots(info) {
				return nil
			}
			changed = true
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return changed, err
}

// Read returns a small file. A secret one is refused if other users have access to it.
func Read(path string, secret bool) ([]byte, error) {
	// Opening a pipe would wait for its writer.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if secret && isExposed(info) {
		return nil, fmt.Errorf("%s is secret, and its mode %04o gives other users access; make it 0600, or 0640 if root owns it", path, info.Mode().Perm())
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s may have %d bytes at most", path, maxFileBytes)
	}
	return data, err
}

// ReadToken reads a token's file, without the space or byte order mark that an editor may have added.
func ReadToken(path string) (string, error) {
	text, err := Read(path, true)
	return string(bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))), err
}
