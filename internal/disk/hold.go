package disk

import "github.com/cockroachdb/pebble/v2/vfs"

// Hold tries to lock an open file as a sign of life, which ends with Release or with the process, however that ends.
func Hold(file vfs.File) { _ = lockHandle(file.Fd()) } // IsHeld tells

// Release comes before the file's Close.
func Release(file vfs.File) { unlockHandle(file.Fd()) }

// IsHeld is always false where the system has no such locks. It keeps Hold out for a moment.
func IsHeld(fs vfs.FS, path string) bool {
	file, err := fs.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	defer Release(file)
	return shareHandle(file.Fd()) != nil
}
