// Package reload keeps a value in step with the files that it is made from.
package reload

import (
	"bytes"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/private"
)

// After a look at the files, the next waits for some times as long as that one took. So a change is seen
// at once on a quiet node, and a crowd of connections spends little time on looking.
const (
	restFactor = 20
	maxRest    = time.Second
)

// File is one source of a value.
type File struct {
	Path string
	// Secret refuses the file if other users have access to it.
	Secret bool
}

// Value is made from files, and stays the last good one while they are unusable.
type Value[T any] struct {
	what    string
	files   []File
	parse   func(contents [][]byte) (*T, error)
	logger  *slog.Logger
	current atomic.Pointer[T]

	// mu is held by whoever looks at the files. Nobody waits for it, so a hung disk holds up one caller.
	mu        sync.Mutex
	contents  [][]byte
	complaint string
	restUntil time.Time
}

// New fails unless the files are good now. What names the value in log lines.
func New[T any](what string, logger *slog.Logger, parse func(contents [][]byte) (*T, error), files ...File) (*Value[T], error) {
	v := &Value[T]{what: what, files: files, parse: parse, logger: logger}
	if _, err := v.load(); err != nil {
		return nil, err
	}
	return v, nil
}

// Get returns the value, as new as the files are. Contents are compared, and not times, which a copy may keep.
func (v *Value[T]) Get() *T {
	if v.mu.TryLock() {
		defer v.mu.Unlock()
		if start := time.Now(); !start.Before(v.restUntil) {
			v.refresh()
			v.restUntil = time.Now().Add(min(restFactor*time.Since(start), maxRest))
		}
	}
	return v.current.Load()
}

func (v *Value[T]) refresh() {
	switch changed, err := v.load(); {
	case err == nil:
		v.complaint = ""
		if changed {
			v.logger.Info("reloaded " + v.what)
		}
	case err.Error() != v.complaint:
		v.complaint = err.Error()
		v.logger.Warn("cannot reload "+v.what+", so the last good version stays in use", "error", err)
	}
}

func (v *Value[T]) load() (changed bool, err error) {
	contents := make([][]byte, len(v.files))
	for i, file := range v.files {
		if contents[i], err = private.Read(file.Path, file.Secret); err != nil {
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
