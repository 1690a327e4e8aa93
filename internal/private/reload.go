package private

import (
	"bytes"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// After reading its files, a Reloader waits reloadPauseFactor times as long as that took, up to maxReloadPause, before it
// reads them again. So a quiet node sees a change at once, and a flood of connections spends little time on reading.
const (
	reloadPauseFactor = 20
	maxReloadPause    = time.Second
)

// reloadReminder is how often files that stay unusable are warned of, since a revocation in them has no effect.
const reloadReminder = time.Minute

// File is one of a Reloader's sources.
type File struct {
	Path string
	// Secret refuses the file if other users have access to it.
	Secret bool
}

// Reloader holds a value that is parsed from files, and follows their changes. It keeps the last good value while they are unusable.
type Reloader[T any] struct {
	what    string
	files   []File
	parse   func(contents [][]byte) (*T, error)
	logger  *slog.Logger
	current atomic.Pointer[T]

	// mu is held by whoever reads the files. Nobody waits for it, so a hung disk holds up one caller.
	mu        sync.Mutex
	contents  [][]byte
	lastError string // logged when it is new, and then once in each reloadReminder
	warnedAt  time.Time
	nextRead  time.Time
}

// NewReloader fails unless the files are good now. what names the value in log lines.
func NewReloader[T any](what string, logger *slog.Logger, parse func(contents [][]byte) (*T, error), files ...File) (*Reloader[T], error) {
	v := &Reloader[T]{what: what, files: files, parse: parse, logger: logger}
	if _, err := v.load(); err != nil {
		return nil, err
	}
	return v, nil
}

// Get returns the value, as new as the files are. Contents are compared, and not times, which a copy may keep.
func (v *Reloader[T]) Get() *T {
	if v.mu.TryLock() {
		defer v.mu.Unlock()
		if start := time.Now(); !start.Before(v.nextRead) {
			v.refresh()
			v.nextRead = time.Now().Add(min(reloadPauseFactor*time.Since(start), maxReloadPause))
		}
	}
	return v.current.Load()
}

// Current returns the value that was read last. It never touches the disk.
func (v *Reloader[T]) Current() *T { return v.current.Load() }

func (v *Reloader[T]) refresh() {
	switch changed, err := v.load(); {
	case err == nil:
		v.lastError = ""
		if changed {
			v.logger.Info("reloaded " + v.what)
		}
	case err.Error() != v.lastError || time.Since(v.warnedAt) > reloadReminder:
		v.lastError, v.warnedAt = err.Error(), time.Now()
		v.logger.Warn("cannot reload "+v.what+", so the last good version stays in use", "error", err)
	}
}

func (v *Reloader[T]) load() (changed bool, err error) {
	contents := make([][]byte, len(v.files))
	for i, file := range v.files {
		if contents[i], err = Read(file.Path, file.Secret); err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(contents, v.contents, bytes.Equal) {
		return false, nil
	}
	value, err := v.parse(contents)
	if err != nil {
		return false, err
	}
	v.contents = contents
	v.current.Store(value)
	return true, nil
}
