package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// pebbleFormat is named, so that a new release of Pebble cannot change what is written.
const pebbleFormat = pebble.FormatValueSeparation

// Failure keeps the first error of a database. The zero value has none.
type Failure struct{ first, unread atomic.Pointer[error] }

// Unread is the first error with which the disk has answered a read of Pebble's, or nil. After one, an error of
// Pebble's is no proof of damage.
func (f *Failure) Unread() error {
	if err := f.unread.Load(); err != nil {
		return *err
	}
	return nil
}

// noteRead returns its error. A file that is missing or short is Pebble's to judge.
func (f *Failure) noteRead(path string, err error) error {
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, fs.ErrNotExist) {
		f.unread.CompareAndSwap(nil, new(disk.Failedf("reading %s: %w", path, err)))
	}
	return err
}

// Err is nil until something has failed.
func (f *Failure) Err() error {
	if err := f.first.Load(); err != nil {
		return *err
	}
	return nil
}

// Set does nothing if there is an error already.
func (f *Failure) Set(err error) { f.first.CompareAndSwap(nil, &err) }

// OpenPebble opens a database that neither panics nor tries again when the disk fails. That goes to failure
// instead, and Pebble takes every later write to have worked: so a write counts only if failure.Err is nil
// after it. The caller must hold the data directory's lock, and should close a failed database soon.
//
// An error that is neither disk.ErrNewer nor disk.ErrFailed means that the database cannot be read.
func OpenPebble(fs vfs.FS, dir string, o *pebble.Options, failure *Failure, logger *slog.Logger) (db *pebble.DB, err error) {
	if err := disk.MakeDir(fs, dir); err != nil {
		return nil, disk.Failedf("making %s: %w", dir, err)
	}
	if err := checkPebbleFormat(fs, dir); err != nil {
		return nil, err
	}
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("opening %s: %v", dir, value)
		}
		if failed := failure.Err(); failed != nil {
			if db != nil {
				_ = db.Close() // failed says more
			}
			db, err = nil, failed
		}
	}()
	o.FS, o.Logger = failStopFS{fs, failure}, pebbleLogger{logger.With("component", "pebble")}
	o.FormatMajorVersion, o.DisableTableStats = pebbleFormat, true
	o.EventListener = &pebble.EventListener{
		// By default this one panics, on any of Pebble's goroutines. Whatever met the damage fails as well.
		DataCorruption: func(pebble.DataCorruptionInfo) {},
		BackgroundError: func(err error) {
			if errors.Is(err, pebble.ErrCancelledCompaction) {
				return // an excise has cancelled a flush, which Pebble starts again
			}
			if pebble.IsCorruptionError(err) && failure.Unread() == nil {
				err = disk.Damaged(err)
			}
			failure.Set(fmt.Errorf("the database in %s has failed: %w; start the node again", dir, err))
		},
	}
	return pebble.Open(dir, o)
}

// checkPebbleFormat keeps a newer database from being taken for a damaged one, and replaced.
func checkPebbleFormat(fs vfs.FS, dir string) error {
	names, err := fs.List(dir)
	if err != nil {
		return disk.Failedf("listing %s: %w", dir, err)
	}
	for _, name := range names {
		if strings.HasPrefix(name, "marker.format-version.") {
			if format, _ := strconv.Atoi(name[strings.LastIndex(name, ".")+1:]); format > int(pebbleFormat) {
				return disk.Newer(fs.PathJoin(dir, name), format, int(pebbleFormat))
			}
		}
	}
	return nil
}

type pebbleLogger struct{ logger *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) { l.logger.Debug(fmt.Sprintf(format, args...)) }
func (l pebbleLogger) Errorf(format string, args ...any) {
	l.logger.Error(fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble calls it when it cannot go on.
func (l pebbleLogger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
