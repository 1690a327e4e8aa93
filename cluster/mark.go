package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/mark"
)

type (
	// Mark is what a node has last written of itself: its State, its Cluster and Member, its Host and PID, its last
	// Heartbeat with its Role and positions then, and the last Errors and Warnings of this run and earlier ones.
	Mark = mark.Mark
	// RunState is what has become of a node's latest run.
	RunState = mark.State
	// Trouble is the Text of an error or a warning, which came Count times from First to Last.
	Trouble = mark.Trouble
)

// The states of a run. One that has Crashed ended without a word. One that is Silent is frozen, or its disk hangs.
const (
	RunStarting = mark.Starting
	RunRunning  = mark.Running
	RunStopped  = mark.Stopped
	RunFailed   = mark.Failed
	RunCrashed  = mark.Crashed
	RunSilent   = mark.Silent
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
	if _, statErr := files.Stat(files.PathJoin(dir, storeDir)); statErr != nil {
		return Mark{}, fmt.Errorf("%s is no node's data directory: %w", dir, statErr)
	}
	return Mark{}, fmt.Errorf("no node has started on %s, or its mark was removed: %w", dir, err)
}

// noteStatus leaves the role as it was in a node that stops.
func (m *monitor) noteStatus() {
	module := m.module.Load()
	if module == nil {
		return
	}
	s := module.Status()
	m.mark.Change(func(k *mark.Mark) {
		k.Address, k.Ready, k.Term, k.CommitPosition, k.AppliedPosition = s.Address, s.Ready, s.Term, s.CommitPosition, s.AppliedPosition
		select {
		case <-module.Done():
		default:
			k.Role = s.Role
		}
	})
}

// noteStarted is called once the service has started.
func (m *monitor) noteStarted() {
	m.mark.Change(func(k *mark.Mark) {
		if k.State == mark.Starting {
			k.State = mark.Running
		}
	})
	m.noteStatus()
	m.saveMark(false)
}

// saveMark does nothing until the directory is locked: the mark may be another process's.
func (m *monitor) saveMark(durable bool) {
	if m.locked.Load() {
		m.warnOfMark(m.mark.Save(durable))
	}
}

// warnOfMark is all that a failure leads to. A disk that is really broken stops the node through its other files.
func (m *monitor) warnOfMark(err error) {
	if failedBefore := m.markFails.Swap(err != nil); err != nil && !failedBefore {
		m.config.Logger.Warn("cannot write the mark file, so \"lockstep describe\" may be out of date", "dir", m.config.Dir, "error", err)
	}
}

// noteRefusal marks a start that failed before it had the directory, if that is a node's and is free. It returns the cause.
func (m *monitor) noteRefusal(env environment.Environment, cause error) error {
	m.withdraw()
	if errors.Is(cause, syscall.EAGAIN) {
		return cause // it was in use, though it may be free by now
	}
	if unlock, err := disk.Lock(env.FS, env.FS.PathJoin(m.config.Dir, storeDir)); err == nil {
		m.warnOfMark(errors.Join(m.mark.Close(cause), unlock()))
	}
	return cause
}
