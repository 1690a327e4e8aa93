package log

import (
	"bytes"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

type fault string

const (
	powerCut        fault = "cut, nothing unsynced kept"
	partialPowerCut fault = "cut, some unsynced kept"
	kill            fault = "kill"      // every later operation fails; what is unsynced stays, unsynced
	ioError         fault = "I/O error" // one operation fails
)

// faultyDisk is a file system that suffers one fault, just before a chosen operation.
type faultyDisk struct {
	fs vfs.FS

	mu        sync.Mutex
	mem       *vfs.MemFS
	kind      fault
	countdown int
	rng       *rand.Rand
	struck    bool
	op        *errorfs.Op
}

func newFaultyDisk(mem *vfs.MemFS) *faultyDisk {
	d := &faultyDisk{mem: mem}
	d.fs = errorfs.Wrap(mem, errorfs.InjectorFunc(d.before))
	return d
}

func (d *faultyDisk) arm(kind fault, countdown int, rng *rand.Rand) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.kind, d.countdown, d.rng = kind, countdown, rng
}

func (d *faultyDisk) before(op errorfs.Op) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.kind != "" && !d.struck {
		d.countdown--
		if d.countdown < 0 {
			d.op = &errorfs.Op{Kind: op.Kind}
			d.strikeLocked()
			return errorfs.ErrInjected
		}
	}
	if d.struck && d.kind != ioError {
		return errorfs.ErrInjected
	}
	return nil
}

// strike brings on the armed fault, unless it has come already.
func (d *faultyDisk) strike() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.strikeLocked()
}

func (d *faultyDisk) strikeLocked() {
	switch {
	case d.struck:
	case d.kind == powerCut:
		d.mem = d.mem.CrashClone(vfs.CrashCloneCfg{})
	case d.kind == partialPowerCut:
		d.mem = d.mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 30 + d.rng.IntN(60), RNG: d.rng})
	}
	d.struck = true
}

// struckOp returns the operation at which the fault came, if it came at one.
func (d *faultyDisk) struckOp() *errorfs.Op {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.op
}

func (d *faultyDisk) remains() *vfs.MemFS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.mem
}

// awaitStandby lets background work finish, so that a test's segments end at known places.
func awaitStandby(l *Log) {
	if w := &l.writer; w.preparing {
		w.prepared <- <-w.prepared
	}
}

// hasTornFrame says whether the log ends in a valid frame header without its body.
func hasTornFrame(t *testing.T, o Options) bool {
	r := recovery{Log: newLog(o)}
	defer func() { require.NoError(t, r.closeFiles()) }()
	found, err := r.dir.list()
	require.NoError(t, err)
	require.NoError(t, r.loadSegments(found[segmentSuffix]))
	b := make([]byte, headerSize)
	return r.writer.active.readAt(b, r.writer.offset) == nil && isFrameHeader(b, r.writer.active.salt, r.writer.offset)
}

func sameEntry(a, b Entry) bool {
	return a.Index == b.Index && a.Term == b.Term && a.Type == b.Type && a.Key == b.Key && a.ClientID == b.ClientID &&
		a.SeriesID == b.SeriesID && a.RespondedTo == b.RespondedTo && bytes.Equal(a.Data, b.Data)
}

// supply lends out entries through one buffer, as a caller of Backfill may.
func supply(entries []Entry) func() (Entry, error) {
	var buffer []byte
	return func() (Entry, error) {
		if len(entries) == 0 {
			return Entry{}, io.EOF
		}
		e := entries[0]
		buffer = append(buffer[:0], e.Data...)
		entries, e.Data = entries[1:], buffer
		return e, nil
	}
}

// span returns the entries first through last, whose content follows from their index, term and size.
func span(first, last lockstep.Position, term lockstep.Term, size int) []Entry {
	var entries []Entry
	for i := first; i <= last; i++ {
		data := bytes.Repeat([]byte{byte(i), byte(i >> 8), byte(term), 0xee}, size/4+1)[:size]
		entries = append(entries, Entry{Index: i, Term: term, Key: uint64(i), Data: data})
	}
	return entries
}

// fixture is an open log in memory, with small segments and no cache.
type fixture struct {
	*Log
	t       *testing.T
	mem     *vfs.MemFS
	options Options

	hookMu sync.Mutex
	hook   func(errorfs.Op) error
}

func newFixture(t *testing.T, tweaks ...func(*Options)) *fixture {
	f := &fixture{t: t, options: Options{Dir: "log", SegmentBytes: 16 << 10, CacheBytes: 1}}
	for _, tweak := range tweaks {
		tweak(&f.options)
	}
	f.mount(vfs.NewCrashableMem())
	require.NoError(t, Create(f.options))
	f.open()
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func (f *fixture) mount(mem *vfs.MemFS) {
	f.mem = mem
	f.options.FS = testkit.WithOverwrites(errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		f.hookMu.Lock()
		hook := f.hook
		f.hookMu.Unlock()
		if hook == nil {
			return nil
		}
		return hook(op)
	})))
}

// intercept has hook called before each file operation.
func (f *fixture) intercept(hook func(errorfs.Op) error) {
	f.hookMu.Lock()
	defer f.hookMu.Unlock()
	f.hook = hook
}

func (f *fixture) failAll(kind errorfs.OpKind) {
	f.intercept(func(op errorfs.Op) error {
		if op.Kind == kind {
			return errorfs.ErrInjected
		}
		return nil
	})
}

func (f *fixture) open() {
	f.t.Helper()
	l, err := Open(f.options)
	require.NoError(f.t, err)
	f.Log = l
}

func (f *fixture) stop() { require.NoError(f.t, f.Close()) }

func (f *fixture) cutPower() {
	remains := f.mem.CrashClone(vfs.CrashCloneCfg{})
	_ = f.Close()
	f.mount(remains)
}

func (f *fixture) store(s Step) {
	f.t.Helper()
	require.NoError(f.t, f.Append(s))
	awaitStandby(f.Log)
}

// add stores each entry in a step of its own.
func (f *fixture) add(entries []Entry) {
	f.t.Helper()
	for i := range entries {
		f.store(Step{State: State{Term: entries[i].Term}, Entries: entries[i : i+1]})
	}
}

func (f *fixture) install(i lockstep.Position) {
	f.store(Step{Marker: Marker{Index: i}, Install: true})
}

func (f *fixture) requireHolds(want []Entry) {
	f.t.Helper()
	first, last := f.Range()
	require.Equal(f.t, [2]lockstep.Position{want[0].Index, want[len(want)-1].Index}, [2]lockstep.Position{first, last})
	got, err := f.Entries(first, last+1, math.MaxInt)
	require.NoError(f.t, err)
	require.True(f.t, slices.EqualFunc(want, got, sameEntry), "the entries differ")
}

func (f *fixture) files(suffix string) (paths []string) {
	d := directory{f.mem, f.options.Dir}
	found, err := d.list()
	require.NoError(f.t, err)
	for _, number := range found[suffix] {
		paths = append(paths, d.name(number, suffix))
	}
	return paths
}

// content returns a file's own bytes: changing them changes the file.
func (f *fixture) content(path string) []byte {
	b, err := f.mem.UnsafeGetFileDataBuffer(path)
	require.NoError(f.t, err)
	return b
}

// frameOf returns where the frame is that add gave to entry i.
func (f *fixture) frameOf(i lockstep.Position) (path string, offset int64) {
	var r run
	f.plan(&r, i, i+1, 0)
	return r.file.path, (r.places[0].from - headerSize) / headerSize * headerSize
}
