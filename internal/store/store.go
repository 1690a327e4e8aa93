// Package store keeps a node's small records: its identity, what it knows of its peers, Raft's bootstrap
// data and the catalog of images. It also keeps a second process off the data directory.
//
// The records are kept twice, in Pebble and in one checksummed file. Pebble takes damage at the end of its
// WAL or MANIFEST for a torn write, and silently drops records; and a member cannot do without
// these. So each copy is checked whole at the start, and a bad one is made again from the other.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// Store maps keys to JSON values. Every write is synced before it returns. After a failed one it takes no more.
type Store struct {
	fs      vfs.FS
	dir     string
	unlock  func() error
	db      *pebble.DB
	records atomic.Pointer[records]
	failure Failure

	// mu orders writes.
	mu     disk.Mutex
	closed bool
}

// Open opens the store in dir, and creates it if there is none.
func Open(fs vfs.FS, dir string, logger *slog.Logger) (*Store, error) {
	if err := disk.MakeDir(fs, dir); err != nil {
		return nil, disk.Failedf("making %s: %w", dir, err)
	}
	unlock, err := disk.Lock(fs, dir)
	if err != nil {
		return nil, err
	}
	s := &Store{fs: fs, dir: dir, unlock: unlock}
	if err := s.recover(logger); err != nil {
		_ = s.Close() // it would say the same again
		return nil, err
	}
	return s, nil
}

func (s *Store) recover(logger *slog.Logger) error {
	copied, copyErr := readCopy(s.fs, s.copyPath())
	if errors.Is(copyErr, disk.ErrNewer) {
		return copyErr
	}
	kept, dbErr := s.openDatabase(logger)
	switch {
	case errors.Is(dbErr, disk.ErrNewer), errors.Is(dbErr, disk.ErrFailed):
		return dbErr
	case dbErr == nil && kept == nil && errors.Is(copyErr, fs.ErrNotExist):
		kept = newRecords()
		dbErr = s.writeDatabase(kept)
	case kept == nil && errors.Is(copyErr, disk.ErrFailed):
		return errors.Join(copyErr, dbErr)
	case kept == nil && copied == nil && s.failure.Unread() != nil:
		return errors.Join(s.failure.Unread(), fmt.Errorf("%s cannot be used either: %s", s.copyPath(), copyErr.Error()))
	case kept == nil && copied == nil:
		return disk.Damagedf("neither copy of the records in %s can be used: %w", s.dir, errors.Join(copyErr, dbErr))
	case kept != nil && copied != nil && kept.Store != copied.Store:
		return fmt.Errorf("%s and the database beside it come from different data directories; put this member's own files back", s.copyPath())
	case kept == nil || (copied != nil && kept.Writes < copied.Writes):
		logger.Warn("the store's database is damaged or has lost records, and is made again from their copy", "dir", s.dir, "error", dbErr)
		kept, dbErr = copied, s.rebuildDatabase(copied, logger)
	case copyErr != nil:
		logger.Warn("the copy of the store's records cannot be used, and is made again", "file", s.copyPath(), "error", copyErr)
	}
	if dbErr != nil {
		return dbErr
	}
	s.records.Store(kept)
	// Even a copy that reads well is written again: after a failed sync, the kernel can serve what the disk lacks.
	return writeCopy(s.fs, s.copyPath(), kept)
}

func (s *Store) copyPath() string { return s.fs.PathJoin(s.dir, copyName) }

// Close releases the directory, and returns the store's failure, if any.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	s.closeDatabase()
	return errors.Join(s.Err(), s.unlock())
}

// Err is why the store takes no more writes, or nil. Pebble's work in the background can fail at any time.
func (s *Store) Err() error { return s.failure.Err() }

// Get decodes a key's value, and reports whether there is one.
func (s *Store) Get(key string, value any) (bool, error) {
	data, found := s.records.Load().Values[key]
	if !found {
		return false, nil
	}
	if err := json.Unmarshal(data, value); err != nil {
		return false, fmt.Errorf("reading %q in %s: %w", key, s.dir, err)
	}
	return true, nil
}

// Put sets a key's value.
func (s *Store) Put(key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("writing %q in %s: %w", key, s.dir, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return fmt.Errorf("writing %q in %s: %w", key, s.dir, fs.ErrClosed)
	}
	if err := s.Err(); err != nil {
		return err
	}
	next := s.records.Load().with(key, data)
	err = s.writeDatabase(next)
	if err == nil {
		err = writeCopy(s.fs, s.copyPath(), next)
	}
	if err != nil {
		s.failure.Set(err)
		return err
	}
	s.records.Store(next)
	return nil
}
