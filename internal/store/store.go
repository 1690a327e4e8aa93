// Package store keeps a node's small records in Pebble: its identity, Raft's bootstrap data and the
// catalog of images. Pebble's lock also keeps a second process off the data directory.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Store maps keys to JSON values. Every write is synced before it returns.
type Store struct {
	db  *pebble.DB
	dir string

	mu sync.Mutex
	// broken is why Pebble must not be written again.
	broken error
}

// Open opens the store in dir, and creates it if there is none.
func Open(fs vfs.FS, dir string, logger *slog.Logger) (*Store, error) {
	db, err := pebble.Open(dir, &pebble.Options{
		FS:     fs,
		Logger: pebbleLogger{logger.With("component", "pebble")},
		// Named, so that a new release of Pebble cannot change what is written.
		FormatMajorVersion: pebble.FormatValueSeparation,
		MemTableSize:       1 << 20,
		CacheSize:          1 << 20,
	})
	if err != nil {
		return nil, fmt.Errorf("opening %s (is another process using it?): %w", dir, err)
	}
	return &Store{db: db, dir: dir}, nil
}

// Close releases the directory.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broken = pebble.ErrClosed
	return s.db.Close()
}

// Get decodes a key's value, and reports whether there is one.
func (s *Store) Get(key string, value any) (bool, error) {
	data, closer, err := s.db.Get([]byte(key))
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	}
	if err == nil {
		err = errors.Join(json.Unmarshal(data, value), closer.Close())
	}
	return err == nil, s.wrap("reading", key, err)
}

// Put sets a key's value.
func (s *Store) Put(key string, value any) error {
	data, err := json.Marshal(value)
	if err == nil {
		err = s.set(key, data)
	}
	return s.wrap("writing", key, err)
}

// set turns Pebble's answer to a failed write, a call of Fatalf, into an error that lasts.
func (s *Store) set(key string, data []byte) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken != nil {
		return s.broken
	}
	defer func() {
		if value := recover(); value != nil {
			s.broken = fmt.Errorf("%v", value)
			err = s.broken
		}
	}()
	return s.db.Set([]byte(key), data, pebble.Sync)
}

func (s *Store) wrap(doing, key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q in %s: %w", doing, key, s.dir, err)
}

type pebbleLogger struct{ logger *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) { l.logger.Debug(fmt.Sprintf(format, args...)) }
func (l pebbleLogger) Errorf(format string, args ...any) {
	l.logger.Error(fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble calls it when it cannot go on.
func (l pebbleLogger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
