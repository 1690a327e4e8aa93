package store

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// pebbleFormat is named, so that a new release of Pebble cannot change what is written.
const pebbleFormat = pebble.FormatValueSeparation

// recordsKey holds all the records, so that Pebble can lose the latest of them but never some from between.
var recordsKey = []byte("records")

// openDatabase returns the records in the database, or nil if it has none. An error that is neither
// disk.ErrNewer nor disk.ErrFailed means that the database cannot be read.
func (s *Store) openDatabase(logger *slog.Logger) (r *records, err error) {
	if err := s.checkPebbleFormat(); err != nil {
		return nil, err
	}
	defer func() {
		if value := recover(); value != nil {
			r, err = nil, fmt.Errorf("%v", value)
		}
		if failure := s.Err(); failure != nil {
			r, err = nil, failure
		}
	}()
	db, err := pebble.Open(s.dir, &pebble.Options{
		FS:     quietFS{s.fs, s},
		Logger: pebbleLogger{logger.With("component", "pebble")},
		EventListener: &pebble.EventListener{
			// By default this one panics, on any of Pebble's goroutines. Whatever met the damage fails as well.
			DataCorruption: func(pebble.DataCorruptionInfo) {},
			BackgroundError: func(err error) {
				s.fail(fmt.Errorf("the database in %s has failed: %w; start the node again, which repairs it", s.dir, err))
			},
		},
		FormatMajorVersion: pebbleFormat,
		MemTableSize:       1 << 20,
		CacheSize:          1 << 20,
		DisableTableStats:  true,
	})
	if err != nil {
		return nil, err
	}
	s.db = db
	// Damage in a table that is no longer read would stop the node at its next compaction, after every start.
	if err := db.CheckLevels(nil); err != nil {
		return nil, err
	}
	data, closer, err := db.Get(recordsKey)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer closer.Close()
	return decode(data, s.dir)
}

// checkPebbleFormat keeps a newer database from being taken for a damaged one, and replaced.
func (s *Store) checkPebbleFormat() error {
	names, err := s.fs.List(s.dir)
	if err != nil {
		return disk.Failedf("listing %s: %w", s.dir, err)
	}
	for _, name := range names {
		if strings.HasPrefix(name, "marker.format-version.") {
			if format, _ := strconv.Atoi(name[strings.LastIndex(name, ".")+1:]); format > int(pebbleFormat) {
				return disk.Newer(s.fs.PathJoin(s.dir, name), format, int(pebbleFormat))
			}
		}
	}
	return nil
}

// rebuildDatabase can be cut short anywhere, since it leaves the other copy alone.
func (s *Store) rebuildDatabase(r *records, logger *slog.Logger) error {
	s.closeDatabase()
	if err := s.Err(); errors.Is(err, disk.ErrFailed) {
		return err
	}
	s.failure.Store(nil)
	names, err := s.fs.List(s.dir)
	for _, name := range names {
		if err == nil && name != copyName && name != disk.LockName {
			err = s.fs.RemoveAll(s.fs.PathJoin(s.dir, name))
		}
	}
	if err == nil {
		err = disk.SyncDir(s.fs, s.dir)
	}
	if err == nil {
		_, err = s.openDatabase(logger)
	}
	if err != nil {
		return disk.Failedf("making the database in %s again: %w", s.dir, err)
	}
	return s.writeDatabase(r)
}

// closeDatabase drops Pebble's error: what was written was synced, and a failed write is already the store's failure.
func (s *Store) closeDatabase() {
	if s.db != nil {
		_ = s.db.Close()
		s.db = nil
	}
}

func (s *Store) writeDatabase(r *records) error {
	data, err := r.encode()
	if err == nil {
		err = s.db.Set(recordsKey, data, pebble.Sync)
	}
	return errors.Join(err, s.Err())
}

type pebbleLogger struct{ logger *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) { l.logger.Debug(fmt.Sprintf(format, args...)) }
func (l pebbleLogger) Errorf(format string, args ...any) {
	l.logger.Error(fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble calls it when it cannot go on.
func (l pebbleLogger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
