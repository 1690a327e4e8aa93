package store

import (
	"errors"
	"io/fs"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// Check reads the store's files through files as a start would, and writes both copies again from memory if either is
// damaged. The files named in spared are not the store's, and stay. An error is one of reading, or the store's failure.
func (s *Store) Check(files vfs.FS, logger *slog.Logger, spared ...string) error {
	var fault error
	// Pebble may replace a file under one reading, which looks like damage.
	for range 2 {
		want := s.settled()
		found, mendable, err := View(files, s.dir)
		switch {
		case s.settled() != want, errors.Is(err, disk.ErrFailed) && errors.Is(err, fs.ErrNotExist):
			return nil // the next check will tell
		case errors.Is(err, disk.ErrFailed):
			return err
		case err != nil || mendable != nil:
			fault = errors.Join(err, mendable)
		case found.records.Load().Writes != want.Writes:
			fault = errors.New("both copies have lost records")
		default:
			return nil
		}
	}
	logger.Warn("the store is damaged, and is made again from memory", "dir", s.dir, "error", fault)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.Err(); err != nil || s.closed {
		return err
	}
	err := writeCopy(s.fs, s.copyPath(), s.records.Load())
	if err == nil {
		err = s.rebuildDatabase(s.records.Load(), logger, spared...)
	}
	if err != nil {
		s.failure.Set(err)
	}
	return err
}

// settled returns the records once any write in progress has ended.
func (s *Store) settled() *records {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records.Load()
}
