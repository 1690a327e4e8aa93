package log

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

var (
	seedFlag = flag.Uint64("log.seed", 0, "seed of the randomised tests; 0 picks one")
	runsFlag = flag.Int("log.runs", 40, "histories in the model test")
)

func seeded(t *testing.T) *rand.Rand {
	t.Helper()
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-log.seed=%d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// model is what a log must hold. It is a value: no change to one is seen through a copy.
type model struct {
	state   State
	marker  Marker
	first   lockstep.Position
	settled lockstep.Position // entries up to here are never superseded
	entries []Entry           // all since the last install, trimmed ones too
	end     lockstep.Position
}

func (m model) base() lockstep.Position { return m.end - lockstep.Position(len(m.entries)) }

func (m model) from(i lockstep.Position) []Entry { return m.entries[i-m.base():] }

func (m model) after(s Step) model {
	m.state = s.State
	if s.Marker.Index > m.marker.Index {
		m.marker, m.settled = s.Marker, max(m.settled, s.Marker.Index)
		if s.Install {
			m.entries, m.first, m.end = nil, s.Marker.Index+1, s.Marker.Index+1
		}
	}
	m.state.Commit = max(m.state.Commit, m.marker.Index)
	if len(s.Entries) > 0 {
		m.entries = slices.Concat(m.entries[:s.Entries[0].Index-m.base()], s.Entries)
		m.end = s.Entries[len(s.Entries)-1].Index + 1
	}
	return m
}

// differs says how the log departs from the model, whose start may have moved up as far as highestFirst.
func (m model) differs(l *Log, highestFirst lockstep.Position) error {
	first, last := l.Range()
	if first < m.first || first > max(m.first, highestFirst) || last != m.end-1 {
		return fmt.Errorf("range is (%d, %d), not (%d..%d, %d)", first, last, m.first, highestFirst, m.end-1)
	}
	if got := l.State(); got != m.state {
		return fmt.Errorf("state is %v, not %v", got, m.state)
	}
	if got := l.Marker(); got.Index != m.marker.Index || got.Term != m.marker.Term || !slices.Equal(got.Data, m.marker.Data) {
		return fmt.Errorf("marker is %v, not %v", got, m.marker)
	}
	got, err := l.Entries(first, m.end, math.MaxInt)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(got, m.from(first), sameEntry) {
		return fmt.Errorf("entries differ in (%d, %d)", first, last)
	}
	return nil
}

// history drives a log and its model through one random sequence of calls and faults.
type history struct {
	t       *testing.T
	rng     *rand.Rand
	seen    map[string]int
	disk    *faultyDisk
	options Options
	log     *Log
	reader  *Reader
	model   model
	retry   *Step // a step that a fault has lost; Raft would send it again

	acknowledged bool        // the call before the latest fault had succeeded
	faultOp      *errorfs.Op // the operation that it struck, if any
}

// A seed does not fix how the standby's operations interleave with an append's, nor the order in
// which CrashClone visits files, so a failure may take a few runs to repeat.
func TestModel(t *testing.T) {
	rng, seen := seeded(t), map[string]int{}
	for range *runsFlag {
		h := &history{t: t, rng: rand.New(rand.NewPCG(rng.Uint64(), 0)), seen: seen, model: model{first: 1, end: 1}}
		h.mount(vfs.NewCrashableMem())
		require.NoError(t, Create(h.options))
		h.reopen()
		for range 250 {
			h.act()
			h.check()
		}
		require.NoError(t, h.log.Close())
	}
	t.Log(seen)
	for _, event := range []string{
		"supersede", "install", "marker", "stale marker", "oversized step", "rollover", "recycle", "trim", "backfill",
		"two tails", "superseded backfill", "clean reopen", "cut, nothing unsynced kept", "cut, some unsynced kept",
		"kill", "I/O error", "step lost", "step kept", "torn frame", "fault in append", "fault in rollover",
		"fault in trim", "fault in backfill", "fault in close", "fault in recovery",
		"fault in an overwrite", "fault in an ordinary write",
	} {
		require.Positive(t, seen[event], "no history had a %q", event)
	}
}

func (h *history) mount(mem *vfs.MemFS) {
	h.disk = newFaultyDisk(mem)
	h.options = Options{
		FS:           h.disk.fs,
		Dir:          "data/log",
		SegmentBytes: []int64{2 << 10, 16 << 10, 16 << 10, 32 << 10}[h.rng.IntN(4)],
		CacheBytes:   []int64{1, 4 << 10, 1 << 20}[h.rng.IntN(3)],
	}
	if h.rng.IntN(3) > 0 {
		h.options.FS = testkit.WithOverwrites(h.disk.fs)
	}
}

func (h *history) reopen() {
	l, err := Open(h.options)
	require.NoError(h.t, err)
	h.log, h.reader = l, l.NewReader()
}

func (h *history) between(low, high lockstep.Position) lockstep.Position {
	return low + lockstep.Position(h.rng.Uint64N(uint64(high-low+1)))
}

func (h *history) entry(i lockstep.Position) Entry {
	r := h.rng
	data := make([]byte, []int{0, 135, 135, r.IntN(300), r.IntN(300), r.IntN(9000)}[r.IntN(6)])
	for n, fill := 0, r.Uint32(); n < len(data); n++ {
		data[n] = byte(fill>>(n%25)) + byte(n>>4)
	}
	return Entry{
		Index: i, Term: lockstep.Term(r.Uint64()), Type: uint8(r.Uint32()),
		Key: r.Uint64(), ClientID: r.Uint64(), SeriesID: r.Uint64(), RespondedTo: r.Uint64(), Data: data,
	}
}

func (h *history) act() {
	switch n := h.rng.IntN(100); {
	case n < 66:
		h.append()
	case n < 76:
		h.model.settled = h.between(h.model.settled, h.model.end-1)
		h.log.Commit(h.model.settled)
	case n < 87:
		h.trim()
	case n < 95:
		h.backfill()
	default:
		if h.attempt("close", 2, h.log.Close) {
			h.reopen()
			h.seen["clean reopen"]++
		} else {
			h.recover(0, h.model)
		}
	}
}

func (h *history) step() Step {
	m := h.model
	s := Step{State: State{Term: m.state.Term + 1, Vote: lockstep.MemberID(h.rng.IntN(4)), Commit: h.between(0, m.settled)}}
	start := m.end
	switch n := h.rng.IntN(100); {
	case n < 4:
		s.Marker.Index, s.Install = max(m.marker.Index+1, h.between(m.settled, m.end+1500*h.between(0, 1))), true
		start = s.Marker.Index + 1
		h.seen["install"]++
	case n < 10 && m.marker.Index < m.settled:
		s.Marker.Index = h.between(m.marker.Index+1, m.settled)
		h.seen["marker"]++
	case n < 14:
		s.Marker.Index, s.Install = h.between(0, m.marker.Index), n%2 == 0
		h.seen["stale marker"]++
	case n < 30:
		start = h.between(m.settled+1, m.end)
	}
	s.Marker.Term, s.Marker.Data = s.State.Term, h.entry(0).Data
	var size int64
	for i := range lockstep.Position(h.rng.IntN(6)) {
		s.Entries = append(s.Entries, h.entry(start+i))
		size += recordSize(s.Entries[i].Data)
	}
	if size > 0 && !s.Install && start < m.end {
		h.seen["supersede"]++
	}
	if size > h.options.SegmentBytes {
		h.seen["oversized step"]++
	}
	return s
}

func (h *history) append() {
	var s Step
	if r := h.retry; r != nil && !r.Install && len(r.Entries) > 0 &&
		r.Entries[0].Index > h.model.settled && r.Entries[0].Index <= h.model.end {
		s = *r
	} else {
		s = h.step()
	}
	h.retry = nil
	w := &h.log.writer
	active, spares, ops := w.active, len(h.log.spares), 3
	if w.standby == nil && w.offset > h.options.SegmentBytes/4 {
		ops = 12
	}
	var failedWrite string
	done := h.attempt("append", ops, func() error {
		err := h.log.Append(s)
		if err != nil && strings.Contains(err.Error(), active.path) {
			// Only an ordinary write clears synced.
			failedWrite = map[bool]string{true: "an overwrite", false: "an ordinary write"}[active.synced]
		}
		awaitStandby(h.log)
		return err
	})
	if !done {
		switch op := h.faultOp; {
		case op == nil:
		case op.Kind != errorfs.OpFileWriteAt && op.Kind != errorfs.OpFileSyncData:
			h.seen["fault in rollover"]++
		case failedWrite != "":
			h.seen["fault in "+failedWrite]++
		}
		if h.recover(0, h.model, h.model.after(s)) == 0 {
			h.retry = &s
			h.seen["step lost"]++
		} else {
			h.seen["step kept"]++
		}
		return
	}
	h.model = h.model.after(s)
	if w.active != active {
		h.seen["rollover"]++
	}
	if len(h.log.spares) < spares {
		h.seen["recycle"]++
	}
}

func (h *history) trim() {
	through := h.between(0, h.model.settled)
	if h.rng.IntN(2) == 0 {
		through = h.model.settled
	}
	if !h.attempt("trim", 12, func() error { return h.log.Trim(through) }) {
		h.recover(through+1, h.model)
		return
	}
	require.NoError(h.t, h.model.differs(h.log, through+1))
	if first, _ := h.log.Range(); first > h.model.first {
		h.model.first = first
		h.seen["trim"]++
	}
}

func (h *history) backfill() {
	m := h.model
	if m.first == 1 {
		return
	}
	m.first = h.between(max(m.first, 21)-20, m.first-1)
	var older []Entry
	for i := m.first; i < m.base(); i++ {
		older = append(older, h.entry(i))
	}
	m.entries = slices.Concat(older, m.entries)

	if h.rng.IntN(8) == 0 {
		install := Step{State: m.state, Marker: Marker{Index: max(m.settled, m.marker.Index+1)}, Install: true}
		next := supply(m.from(m.first))
		err := h.log.Backfill(m.first, func() (Entry, error) {
			require.NoError(h.t, h.log.Append(install))
			awaitStandby(h.log)
			return next()
		})
		require.ErrorIs(h.t, err, ErrSuperseded)
		h.model = h.model.after(install)
		h.seen["superseded backfill"]++
		return
	}
	if !h.attempt("backfill", 10, func() error { return h.log.Backfill(m.first, supply(m.from(m.first))) }) {
		h.recover(0, h.model, m)
		return
	}
	h.model = m
	h.seen["backfill"]++
	if len(h.log.tails) > 1 {
		h.seen["two tails"]++
	}
}

// attempt runs a call, now and then with a fault at one of its first file operations or just after
// it. If there was one, it mounts what the fault left behind and returns false.
func (h *history) attempt(name string, ops int, call func() error) bool {
	odds := 4
	if name == "append" {
		odds = 6
	}
	if h.rng.IntN(odds) != 0 {
		require.NoError(h.t, call())
		return true
	}
	kind := []fault{powerCut, powerCut, partialPowerCut, partialPowerCut, partialPowerCut, kill, ioError}[h.rng.IntN(7)]
	at := h.rng.IntN(ops)
	if name == "append" && h.rng.IntN(2) == 0 {
		kind, at = partialPowerCut, 1 // between the write and its sync
	}
	h.disk.arm(kind, at, rand.New(rand.NewPCG(h.rng.Uint64(), 0)))
	err := call()
	h.faultOp = h.disk.struckOp()
	midCall := h.faultOp != nil
	if midCall {
		h.seen["fault in "+name]++
	} else {
		require.NoError(h.t, err)
	}
	h.seen[string(kind)]++
	h.disk.strike()
	if h.log != nil {
		_ = h.log.Close()
	}
	h.acknowledged = err == nil && (kind == ioError || !midCall)
	h.mount(h.disk.remains())
	return false
}

// recover opens the log, through further faults, and finds which outcome it shows. The last is the
// only one allowed if the call had succeeded.
func (h *history) recover(highestFirst lockstep.Position, outcomes ...model) int {
	lowest := 0
	if h.acknowledged {
		lowest = len(outcomes) - 1
	}
	for h.log = nil; h.log == nil; {
		if hasTornFrame(h.t, h.options) {
			h.seen["torn frame"]++
		}
		open := func() (err error) {
			h.log, err = Open(h.options)
			return err
		}
		if !h.attempt("recovery", 60, open) {
			h.log = nil
		}
	}
	h.reader = h.log.NewReader()
	var errs error
	for i := lowest; i < len(outcomes); i++ {
		err := outcomes[i].differs(h.log, highestFirst)
		if err == nil {
			h.model = outcomes[i]
			h.model.first, _ = h.log.Range()
			return i
		}
		errs = errors.Join(errs, err)
	}
	require.NoError(h.t, errs, "the recovered log is in no allowed state")
	return -1
}

func (h *history) check() {
	t, m, l := h.t, h.model, h.log
	require.NoError(t, m.differs(l, 0))
	require.LessOrEqual(t, l.cache.used, l.cache.limit)
	_, err := h.reader.Read(m.first - 1)
	require.ErrorIs(t, err, ErrGone)
	_, err = h.reader.Read(max(m.first, l.CommitPosition()+1))
	require.Error(t, err)

	low := h.between(m.first, m.end)
	high := min(m.end, low+12)
	var size int64
	for i, want := range m.from(low)[:high-low] {
		header, ok := l.Header(want.Index)
		require.True(t, ok && sameEntry(header, Entry{Index: want.Index, Term: want.Term, Type: want.Type}), "header %d", want.Index)
		if want.Index <= l.CommitPosition() {
			got, err := h.reader.Read(low + lockstep.Position(i))
			require.NoError(t, err)
			require.True(t, sameEntry(want, got), "entry %d", want.Index)
		}
		size += recordSize(want.Data)
	}
	require.Equal(t, size, l.Bytes(low-1, high-1))
}
