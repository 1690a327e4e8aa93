package disk

import (
	"errors"
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/private"
)

// Private returns the real file system, except that all it makes is private to the owner. Pebble and
// dragonboat ask for open modes, and the umask belongs to the embedder's process.
//
// A file that takes data has its mode from its creation on, since the root of a volume may be open to others.
func Private() vfs.FS { return privateFS{vfs.Default} }

type privateFS struct{ vfs.FS }

func restrict[F io.Closer](name string, file F, err error) (F, error) {
	var none F
	if err != nil {
		return none, err
	}
	if err := os.Chmod(name, private.FileMode); err != nil {
		return none, errors.Join(err, file.Close())
	}
	return file, nil
}

func (fs privateFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	// Like Pebble, it never writes into an old file, which may have other names.
	err := createEmpty(name)
	if errors.Is(err, os.ErrExist) {
		err = os.Remove(name)
		if err == nil || errors.Is(err, os.ErrNotExist) {
			err = createEmpty(name)
		}
	}
	if err != nil {
		return nil, err
	}
	file, err := fs.FS.OpenReadWrite(name, category)
	return restrict(name, file, err)
}

// createEmpty fails if the name is taken.
func createEmpty(name string) error {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, private.FileMode)
	if err != nil {
		return err
	}
	return errors.Join(file.Chmod(private.FileMode), file.Close())
}

func (fs privateFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	_ = createEmpty(name) // it exists, or opening it says what is wrong
	file, err := fs.FS.OpenReadWrite(name, category, opts...)
	if err == nil {
		file = withOverwrite(file)
	}
	return restrict(name, file, err)
}

func (fs privateFS) ReuseForWrite(oldname, newname string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.ReuseForWrite(oldname, newname, category)
	return restrict(newname, file, err)
}

func (fs privateFS) Lock(name string) (io.Closer, error) {
	lock, err := fs.FS.Lock(name)
	return restrict(name, lock, err)
}

func (privateFS) MkdirAll(dir string, _ os.FileMode) error { return private.MkdirAll(dir) }

func (fs privateFS) Unwrap() vfs.FS { return fs.FS }
