package store

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// recordsKey holds all the records, so that Pebble can lose the latest of them but never some from between.
var recordsKey = []byte("records")

// openDatabase returns the records in the database, or nil if it has none. An error that is neither
// disk.ErrNewer nor disk.ErrFailed means that the database cannot be read.
func (s *Store) openDatabase(logger *slog.Logger) (r *records, err error) {
	db, err := OpenPebble(s.fs, s.dir, &pebble.Options{MemTableSize: 1 << 20, CacheSize: 1 << 20}, &s.failure, logger)
	if err != nil {
		return nil, err
	}
	s.db = db
	defer func() {
		if value := recover(); value != nil {
			r, err = nil, fmt.Errorf("%v", value)
		}
	}()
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

// rebuildDatabase can be cut short anywhere, since it leaves the other copy alone. It also leaves the spared files, and
// subdirectories, of which Pebble has none.
func (s *Store) rebuildDatabase(r *records, logger *slog.Logger, spared ...string) error {
	s.closeDatabase()
	if err := s.Err(); errors.Is(err, disk.ErrFailed) {
		return err
	}
	s.failure.first.Store(nil)
	names, err := disk.ListOwn(s.fs, s.dir)
	for _, name := range names {
		path := s.fs.PathJoin(s.dir, name)
		if info, err := s.fs.Stat(path); err == nil && info.IsDir() {
			continue
		}
		if err == nil && name != copyName && name != disk.LockName && !slices.Contains(spared, name) {
			err = s.fs.RemoveAll(path)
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
