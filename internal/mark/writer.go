package mark

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// Writer keeps one run's mark. Any goroutine may use it, but only while the directory is locked.
type Writer struct {
	fs  vfs.FS
	dir string

	// mu is never held during I/O, so that a log line does not wait for the disk.
	mu   sync.Mutex
	mark lockstep.Mark

	writing disk.Mutex
	file    vfs.File
	closed  bool
	held    bool
	// The next write has a number above sequence, and spares the slots written and synced.
	sequence        uint64
	written, synced int
}

// NewWriter touches no file until the first Save.
func NewWriter(fs vfs.FS, dir string) *Writer {
	host, _ := os.Hostname() // it is only for show
	return &Writer{fs: fs, dir: dir, mark: lockstep.Mark{State: lockstep.RunStarting, Host: host, PID: os.Getpid(), Build: build(), Started: time.Now().UTC()}}
}

func build() string {
	name, _ := os.Executable() // likewise
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return filepath.Base(name)
	}
	return strings.Join(strings.Fields(filepath.Base(name)+" "+info.Main.Version+" "+info.GoVersion), " ")
}

// Change edits what the next Save writes.
func (w *Writer) Change(edit func(*lockstep.Mark)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit(&w.mark)
}

// Save writes a heartbeat. It outlasts the process, and if it is durable, a power cut. After Close it does nothing.
func (w *Writer) Save(durable bool) error {
	w.writing.Lock()
	defer w.writing.Unlock()
	return w.save(durable)
}

func (w *Writer) save(durable bool) error {
	if w.closed {
		return nil
	}
	if w.file == nil {
		if err := w.open(); err != nil {
			return err
		}
	}
	w.sequence++
	r := record{Held: w.held, sequence: w.sequence}
	for r.slot == w.written || r.slot == w.synced {
		r.slot++
	}
	w.Change(func(m *lockstep.Mark) { m.Heartbeat = time.Now().UTC(); r.Mark = *m })
	slot, err := r.encode()
	if err == nil {
		_, err = w.file.WriteAt(slot, int64(r.slot)*slotBytes)
	}
	if err != nil {
		return err
	}
	w.written = r.slot
	if durable {
		if err := w.file.Sync(); err != nil {
			return err
		}
		w.synced = r.slot
	}
	return nil
}

func (w *Writer) open() error {
	path := w.fs.PathJoin(w.dir, Name)
	file, err := w.fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	content, err := readAll(file)
	// The file takes its space now, so that a full disk can still be noted in it.
	if short := slots*slotBytes - len(content); err == nil && short > 0 {
		_, err = file.WriteAt(make([]byte, short), int64(len(content)))
		if err == nil {
			err = disk.SyncDir(w.fs, w.dir)
		}
	}
	// The last run's newest slot may not have been synced, and is the only one that this run spares.
	if err == nil {
		err = file.Sync()
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	if last, err := newest(content); err == nil {
		w.sequence, w.written, w.synced = last.sequence, last.slot, last.slot
		w.Change(func(m *lockstep.Mark) { inherit(m, last.Mark) })
	}
	disk.Hold(file)
	w.file, w.held = file, disk.IsHeld(w.fs, path)
	return nil
}

func inherit(m *lockstep.Mark, last lockstep.Mark) {
	if underWay(last.State) {
		AddError(&last, last.Heartbeat, describeCrash(last))
	}
	for i := len(m.Errors) - 1; i >= 0; i-- {
		AddError(&last, m.Errors[i].Last, m.Errors[i].Text)
	}
	for i := len(m.Warnings) - 1; i >= 0; i-- {
		AddWarning(&last, m.Warnings[i].Last, m.Warnings[i].Text)
	}
	m.Errors, m.Warnings = last.Errors, last.Warnings
	m.Cluster, m.Incarnation, m.Member = cmp.Or(m.Cluster, last.Cluster), cmp.Or(m.Incarnation, last.Incarnation), cmp.Or(m.Member, last.Member)
}

// Close durably notes the end of the run, which is a failure if there is a cause.
func (w *Writer) Close(cause error) error {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.Change(func(m *lockstep.Mark) {
		m.State, m.Ready = lockstep.RunStopped, false
		if cause != nil {
			m.State = lockstep.RunFailed
			AddError(m, time.Now(), cause.Error())
		}
	})
	err := w.save(true)
	w.closed = true
	if w.file != nil {
		disk.Release(w.file)
		err, w.file = errors.Join(err, w.file.Close()), nil
	}
	return err
}
