package offline

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// isWithin goes by the files themselves, since a path can reach the directory through a link. The path need not exist.
func isWithin(files vfs.FS, path, dir string) (bool, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return false, err
	}
	for path != filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
			break
		}
		path = filepath.Dir(path)
	}
	// A subdirectory may be a link to another disk.
	own, _ := files.List(dir) // a file has none
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if slices.ContainsFunc(append(own, "."), func(name string) bool { return sameFile(path, filepath.Join(dir, name)) }) {
			return true, nil
		}
	}
	return false, nil
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
