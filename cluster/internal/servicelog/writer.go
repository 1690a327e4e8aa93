// Package servicelog writes a service's log lines, each at most once in the cluster.
//
// The lines of an entry belong to the member that led its term, whenever that applies it: as the leader, after it has
// been deposed, or after a restart. No other member can know how far it got, so none takes over. It notes each call's
// position before it writes that call's lines, and a later run writes only what comes after the note.
package servicelog

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
)

const (
	maxQueuedBytes = 16 << 20
	// refreshInterval is how often the handler is asked for its level, and the note passes entries that had no lines.
	refreshInterval = time.Second
	// drainTime is how long Close lets the handler work through the queue.
	drainTime = 2 * time.Second
	// closeTime is how long Close waits in all.
	closeTime = 5 * time.Second
)

// Config is what a Writer needs of its node.
type Config struct {
	// Logger gets the lines, and the writer's own warnings.
	Logger *slog.Logger
	// Path, on FS, is the note's. Boot names this run of the kernel.
	FS   vfs.FS
	Path string
	Boot uint64
	// InDoubt says that the directory may have lost its last writes, and so may the note.
	InDoubt bool
	// HasLed reports whether this run has proposed a batch in a term.
	HasLed func(lockstep.Term) bool
	// Applied is the last entry whose hooks have all returned.
	Applied func() lockstep.Position
}

// Writer is a node's control.Observer. It calls the handler on a goroutine of its own, and drops what that has no time for.
type Writer struct {
	config  Config
	earlier progress
	level   atomic.Int64

	wake, stop, stopped chan struct{}
	// late is set once Close has waited long enough.
	late atomic.Bool

	mu sync.Mutex
	// used is set once the service has taken its logger. One that never does has no note.
	used    bool
	led     progress // only its Terms
	queue   []queuedLine
	bytes   int // of the queue, and of the lines that are being written
	dropped int

	// noteMu is never held in a call of the handler, so that Close can take the note from a goroutine that is stuck there.
	noteMu sync.Mutex
	note   noteFile
	// logged is as in progress. Only the goroutine changes it.
	logged lockstep.CallPosition

	// panicked is the goroutine's.
	panicked bool
}

type queuedLine struct {
	control.Line
	ctx context.Context
}

// Start reads the last run's note. Trouble with the note costs a warning and the lines that a crash cuts off, and never stops a node.
func Start(config Config) *Writer {
	w := &Writer{
		config: config, note: noteFile{files: config.FS, path: config.Path, boot: config.Boot},
		wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	earlier, err := w.note.take()
	if err != nil {
		w.warnOfNote(w.note.fail(err))
	}
	if !config.InDoubt {
		w.earlier, w.led, w.logged = earlier, earlier, earlier.Logged
	}
	w.warnOfNote(w.note.save(w.earlier))
	w.refreshLevel()
	go w.run()
	return w
}

// Duty implements control.Observer.
func (w *Writer) Duty(term lockstep.Term) control.Duty {
	if !w.config.HasLed(term) {
		return control.Duty{Logs: w.earlier.hasLed(term), Logged: w.earlier.Logged}
	}
	w.change(func() { w.led.lead(term) })
	return control.Duty{Counts: true, Logs: true}
}

// LoggerTaken implements control.Observer.
func (w *Writer) LoggerTaken() { w.change(func() { w.used = true }) }

// Level implements control.Observer.
func (w *Writer) Level() slog.Level { return slog.Level(w.level.Load()) }

// Log implements control.Observer. It never waits for the handler.
func (w *Writer) Log(ctx context.Context, line control.Line) {
	w.change(func() {
		if w.bytes+line.Bytes > maxQueuedBytes {
			w.dropped++
			return
		}
		w.queue, w.bytes = append(w.queue, queuedLine{line, ctx}), w.bytes+line.Bytes
	})
}

// Warn queues a line about the service.
func (w *Writer) Warn(message string, args ...any) {
	if w.Level() <= slog.LevelWarn {
		record := slog.NewRecord(time.Now(), slog.LevelWarn, message, 0)
		record.Add(args...)
		w.Log(context.Background(), control.Line{Record: record})
	}
}

func (w *Writer) change(do func()) {
	w.mu.Lock()
	do()
	w.mu.Unlock()
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Close writes what is queued, and leaves for the next run the calls that a slow handler has not reached in good time.
// A handler that blocks is left running, as a hook would be, and its goroutine touches no file from then on.
func (w *Writer) Close() {
	timer := time.AfterFunc(drainTime, func() { w.late.Store(true) })
	defer timer.Stop()
	close(w.stop)
	select {
	case <-w.stopped:
	case <-time.After(closeTime):
		w.late.Store(true)
		_ = w.closeNote() // a warning would block too
	}
}

func (w *Writer) closeNote() error {
	w.noteMu.Lock()
	defer w.noteMu.Unlock()
	return errors.Join(w.saveNote(), w.note.close())
}

// saveNote needs noteMu. It has the latest terms, which may have begun while the handler was busy.
func (w *Writer) saveNote() error {
	w.mu.Lock()
	terms, used := w.led.Terms, w.used
	w.mu.Unlock()
	if !used || terms[0] == 0 {
		return nil
	}
	return w.note.save(progress{Terms: terms, Logged: w.logged})
}

func (w *Writer) run() {
	defer close(w.stopped)
	ticker := time.NewTicker(refreshInterval)
	defer ticker.Stop()
	for {
		select {
		case <-w.wake:
			w.write(0)
		case <-ticker.C:
			w.refreshLevel()
			w.write(w.config.Applied())
		case <-w.stop:
			w.write(w.config.Applied())
			w.warnOfNote(w.closeNote())
			return
		}
	}
}

func (w *Writer) refreshLevel() {
	w.level.Store(int64(control.LowestLevel(w.config.Logger.Handler())))
}

// write empties the queue. It is given an entry whose lines have all been queued, which the note then passes: a
// replay must not make up lines for it under another level or build.
func (w *Writer) write(queuedThrough lockstep.Position) {
	w.mu.Lock()
	lines, dropped := w.queue, w.dropped
	w.queue, w.dropped = nil, 0
	w.mu.Unlock()

	for i, line := range lines {
		if w.pass(line.Call) {
			w.handle(line)
		} else if !line.Call.After(w.logged) {
			dropped++ // the next run will not make it again
		}
		lines[i] = queuedLine{}
		w.mu.Lock()
		w.bytes -= line.Bytes
		w.mu.Unlock()
	}
	if dropped > 0 {
		w.config.Logger.Warn("some of the service's lines are missing from this log, since its handler was too slow", "count", dropped)
	}
	w.pass(lockstep.CallPosition{Entry: queuedThrough, Index: math.MaxUint32})
}

// pass notes that no later run is to write the lines of a call. Once it is late, it does nothing and returns false.
func (w *Writer) pass(call lockstep.CallPosition) bool {
	w.noteMu.Lock()
	if w.late.Load() {
		w.noteMu.Unlock()
		return false
	}
	if call.After(w.logged) {
		w.logged = call
	}
	err := w.saveNote()
	w.noteMu.Unlock()
	w.warnOfNote(err)
	return true
}

// handle survives a panic, which would otherwise end the process of each leader in turn.
func (w *Writer) handle(line queuedLine) {
	defer func() {
		if value := recover(); value != nil && !w.panicked {
			w.panicked = true
			w.config.Logger.Error("the log handler has panicked on a line of the service, and such lines are lost", "panic", value, "stack", string(debug.Stack()))
		}
	}()
	if handler := w.config.Logger.Handler(); handler.Enabled(line.ctx, line.Record.Level) {
		_ = handler.Handle(line.ctx, line.Record) // slog's Logger ignores it too
	}
}

func (w *Writer) warnOfNote(err error) {
	if err != nil {
		w.config.Logger.Warn("cannot note which of the service's lines are written, so a crash may lose some", "error", err)
	}
}
