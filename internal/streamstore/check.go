package streamstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// ErrDamaged matches the error of a store whose files hold other bytes than were written, or lack some.
var ErrDamaged = errors.New("cannot be used")

// Check verifies every block of the tables that the store had at the call. It reads them through files, past the
// database and its cache, so the store goes on working whatever is found. It skips a table that is dropped meanwhile.
// An error that is not ErrDamaged is one of reading.
func (s *Store) Check(files vfs.FS) error {
	paths, err := s.tablePaths()
	if err != nil {
		return err
	}
	for _, path := range paths {
		damaged, fault := checkTable(files, path)
		if fault == nil {
			continue
		}
		switch live, err := s.tablePaths(); {
		case err != nil:
			return err
		case !slices.Contains(live, path):
		case damaged:
			return disk.Damaged(fmt.Errorf("some of the streams in %s %w: %s is damaged: %w", s.db.options.Dir, ErrDamaged, path, fault))
		default:
			return fault
		}
	}
	return nil
}

func (s *Store) tablePaths() (paths []string, _ error) {
	db := s.db.handle.Load()
	if db == nil {
		return nil, nil
	}
	levels, err := db.SSTables()
	for _, table := range slices.Concat(levels...) {
		paths = append(paths, s.db.options.FS.PathJoin(s.db.options.Dir, table.BackingSSTNum.String()+".sst"))
	}
	slices.Sort(paths)
	return slices.Compact(paths), err
}

func checkTable(files vfs.FS, path string) (damaged bool, err error) {
	defer func() {
		if value := recover(); value != nil {
			damaged, err = true, fmt.Errorf("%v", value)
		}
	}()
	file, err := files.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	readable, err := sstable.NewSimpleReadable(leftOpen{file})
	if err != nil {
		return false, err
	}
	var options pebble.Options
	options.EnsureDefaults()
	table, err := sstable.NewReader(context.Background(), readable, options.MakeReaderOptions())
	if err == nil {
		err = errors.Join(table.ValidateBlockChecksums(), table.Close())
	}
	return err != nil && !errors.Is(err, disk.ErrFailed), err
}

// leftOpen keeps a table's reader from closing the file, which it does after some errors and not after others.
type leftOpen struct{ vfs.File }

func (leftOpen) Close() error { return nil }
