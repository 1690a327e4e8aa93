package disk

import (
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Files that are set aside go into a directory with one of these prefixes, followed by the time: the first for an
// operator's replacement, and the second for a repair.
const (
	ReplacedPrefix = "replaced-"
	DamagedPrefix  = "damaged-"
)

// IsForeign reports whether a name in one of a node's subdirectories is no part of its data. The root of a volume has
// entries that belong to the file system, such as lost+found and .snapshot, and keeps what has been set aside on it.
func IsForeign(name string) bool {
	return name == "lost+found" || strings.HasPrefix(name, ".") || strings.HasPrefix(name, ReplacedPrefix) || strings.HasPrefix(name, DamagedPrefix)
}

// ListOwn lists a directory without its foreign names.
func ListOwn(fs vfs.FS, dir string) ([]string, error) {
	names, err := fs.List(dir)
	return slices.DeleteFunc(names, IsForeign), err
}

// IsMountPoint reports whether a directory, or the one that it links to, is the root of a mounted volume. It is false
// if the system does not say.
func IsMountPoint(fs vfs.FS, dir string) bool {
	handle, err := fs.OpenDir(dir)
	if err != nil {
		return false
	}
	defer handle.Close()
	return handle.Fd() != vfs.InvalidFd && isMountPoint(handle.Fd())
}
