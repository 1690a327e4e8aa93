package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/mark"
)

type (
	// Mark is what a node has last written of itself. See [lockstep.Mark].
	Mark = lockstep.Mark
	// RunState is what has become of a node's latest run. See [lockstep.RunState].
	RunState = lockstep.RunState
	// Trouble is an error or a warning in a Mark. See [lockstep.Trouble].
	Trouble = lockstep.Trouble
)

// The states of a run. One that has Crashed did not record its end. One that is Silent is frozen, or its disk hangs.
const (
	RunStarting = lockstep.RunStarting
	RunRunning  = lockstep.RunRunning
	RunStopped  = lockstep.RunStopped
	RunFailed   = lockstep.RunFailed
	RunCrashed  = lockstep.RunCrashed
	RunSilent   = lockstep.RunSilent
)

// Describe reads the mark in a data directory. It works after a crash and beside a running node, takes no
// lock on the directory, and changes nothing.
func Describe(ctx context.Context, dir string) (Mark, error) {
	if dir == "" {
		return Mark{}, errors.New("no data directory is given")
	}
	files := environment.From(ctx).FS
	found, err := mark.Read(files, dir, time.Now())
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return found, err
	}
	if _, statErr := files.Stat(files.PathJoin(dir, datadir.StoreDir)); statErr != nil {
		return Mark{}, fmt.Errorf("%s is no node's data directory: %w", dir, statErr)
	}
	return Mark{}, fmt.Errorf("no node has started on %s, or its mark was removed: %w", dir, err)
}
