package monitor

import (
	"errors"
	"syscall"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// noteStatus copies the node's status into the mark. A node that is stopping keeps the role that it had.
func (m *Monitor) noteStatus() {
	node := m.node()
	if node == nil {
		return
	}
	s := node.Status()
	m.mark.Change(func(k *lockstep.Mark) {
		k.Address, k.Ready, k.Term, k.CommitPosition, k.AppliedPosition = s.Address, s.Ready, s.Term, s.CommitPosition, s.AppliedPosition
		select {
		case <-node.Done():
		default:
			k.Role = s.Role
		}
	})
}

// NoteStarted is called once the service has started.
func (m *Monitor) NoteStarted() {
	m.mark.Change(func(k *lockstep.Mark) {
		if k.State == lockstep.RunStarting {
			k.State = lockstep.RunRunning
		}
	})
	m.noteStatus()
	m.saveMark(false)
}

// saveMark does nothing until the directory is locked: the mark may be another process's.
func (m *Monitor) saveMark(durable bool) {
	if m.locked.Load() {
		m.warnOfMark(m.mark.Save(durable))
	}
}

// warnOfMark logs the first of a series of failures, and the node goes on. A disk that is really broken stops the node through its other files.
func (m *Monitor) warnOfMark(err error) {
	if failedBefore := m.markFails.Swap(err != nil); err != nil && !failedBefore {
		m.config.Logger.Warn("cannot write the mark file, so \"lockstep describe\" may be out of date", "dir", m.config.Dir, "error", err)
	}
}

// NoteRefusal marks a start that failed before it had the directory, if that is a node's and is free.
func (m *Monitor) NoteRefusal(cause error) {
	m.Withdraw()
	if errors.Is(cause, syscall.EAGAIN) {
		return // it was in use, though it may be free by now
	}
	if unlock, err := disk.Lock(m.config.FS, m.config.LockDir); err == nil {
		m.warnOfMark(errors.Join(m.mark.Close(cause), unlock()))
	}
}
