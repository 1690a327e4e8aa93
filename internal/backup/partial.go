package backup

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/private"
)

// partialName matches the names that CreatePartial gives.
var partialName = regexp.MustCompile(`^\..+\.[0-9]+\.partial$`)

// CreatePartial makes a hidden, private file beside path, to write a backup into. It first removes those that killed
// processes have left in that directory, for a backup of any name. A lock tells them from the ones that are being
// written. The caller closes and removes the file.
func CreatePartial(path string) (*os.File, error) {
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir) // a directory may take files, and yet not be listed
	for _, entry := range entries {
		if other := filepath.Join(dir, entry.Name()); entry.Type().IsRegular() && partialName.MatchString(entry.Name()) && isAbandoned(other) {
			_ = os.Remove(other) // it may be another user's
		}
	}
	file, err := os.CreateTemp(dir, "."+filepath.Base(path)+".*.partial")
	if err != nil {
		return nil, err
	}
	if err := file.Chmod(private.FileMode); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	_ = lock(file) // where there are no locks, nobody takes the file for abandoned
	return file, nil
}

// isAbandoned leaves a new, empty file alone, since its maker may be about to lock it.
func isAbandoned(path string) bool {
	// NFS gives an exclusive lock only to a writer.
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	info, err := file.Stat()
	return err == nil && (HasMagic(file) || (info.Size() == 0 && time.Since(info.ModTime()) > time.Minute)) && lock(file)
}
