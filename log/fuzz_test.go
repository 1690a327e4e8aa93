package log

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

type storedFile struct {
	path  string
	bytes []byte
	// headers is the offset of each frame, and used is where the last ends.
	headers []int64
	used    int64
}

func fuzzOptions(fs vfs.FS) Options {
	return Options{FS: fs, Dir: "log", SegmentBytes: 2 * pageSize, CacheBytes: 1}
}

// storedLog returns the files and entries of a closed log that has a tail, an install, a superseded suffix
// and several segments.
func storedLog(t testing.TB) (files []storedFile, entries []Entry) {
	mem := vfs.NewMem()
	require.NoError(t, Create(fuzzOptions(mem)))
	l, err := Open(fuzzOptions(mem))
	require.NoError(t, err)
	store := func(s Step) {
		require.NoError(t, l.Append(s))
		awaitStandby(l)
	}
	store(Step{State: State{Term: 1, Vote: 2}, Entries: span(1, 2, 1, 10)})
	store(Step{State: State{Term: 1}, Marker: Marker{Index: 8, Term: 1, Data: []byte("marker")}, Install: true})
	require.NoError(t, l.Backfill(6, supply(span(6, 8, 1, 10))))
	store(Step{State: State{Term: 1, Commit: 8}, Entries: span(9, 11, 1, 10)})
	for i := lockstep.Position(10); i < 22; i += 2 {
		store(Step{State: State{Term: 2, Commit: i - 1}, Entries: span(i, i+1, 2, 900)})
	}
	entries, err = l.Entries(6, 22, math.MaxInt)
	require.NoError(t, err)
	require.NoError(t, l.Close())

	for _, suffix := range []string{segmentSuffix, tailSuffix} {
		found, err := l.dir.list()
		require.NoError(t, err)
		for _, number := range found[suffix] {
			f := storedFile{path: l.dir.name(number, suffix), used: headerSize}
			f.bytes, err = mem.UnsafeGetFileDataBuffer(f.path)
			require.NoError(t, err)
			for h, _ := parseFileHeader(f.bytes); isFrameHeader(f.bytes[f.used:], h.salt, f.used); {
				f.headers = append(f.headers, f.used)
				f.used += parseFrameHeader(f.bytes[f.used:]).size()
			}
			files = append(files, f)
		}
	}
	require.Greater(t, len(files), 2)
	require.True(t, strings.HasSuffix(files[len(files)-1].path, tailSuffix))
	return files, entries
}

// repairChecksums makes the file's header, frames and records valid, whatever they say.
func repairChecksums(b []byte) {
	if len(b) < headerSize {
		return
	}
	le.PutUint32(b[headerSumAt:], salt(0).sum(0, b[:headerSumAt]))
	file, _ := parseFileHeader(b)
	s := file.salt
	for at := int64(headerSize); at+headerSize <= int64(len(b)) && salt(le.Uint64(b[at:])) == s; {
		h := parseFrameHeader(b[at:])
		body := b[at+headerSize : min(at+headerSize+h.bodySize, int64(len(b)))]
		var e Entry
		for n := int64(0); parseRecord(body[n:], &e); n += recordSize(e.Data) {
			le.PutUint32(body[n:], s.sum(at+headerSize+n, body[n+4:n+recordSize(e.Data)]))
		}
		le.PutUint32(b[at+56:], s.sum(at+headerSize, body))
		le.PutUint32(b[at+headerSumAt:], s.sum(at, b[at:at+headerSumAt]))
		at += h.size()
	}
}

func held(t *testing.T, l *Log) []Entry {
	first, last := l.Range()
	require.True(t, first > 0 && first-1 <= last, "the log holds %d to %d", first, last)
	entries, err := l.Entries(first, last+1, math.MaxInt)
	require.NoError(t, err)
	require.Len(t, entries, int(last+1-first))
	return entries
}

// Each four bytes of edits change one byte: they name the file, the frame, the place within its first 256
// bytes, and the bits. That keeps the fuzzer on the headers, which are what is parsed.
func FuzzOpen(f *testing.F) {
	files, written := storedLog(f)
	f.Add([]byte{}, uint16(0), false)
	f.Add([]byte{0, 0, 0, 0}, uint16(100), false)
	for file := range byte(len(files)) {
		for _, place := range []byte{8, 12, 15, 24, 32, 40, 47, 48, headerSize + 4, headerSize + 8} {
			f.Add([]byte{file, 1 + place%3, place, 0x81}, uint16(0), true)
		}
	}
	f.Fuzz(func(t *testing.T, edits []byte, cut uint16, repair bool) {
		changed := slices.Clone(files)
		for i := range changed {
			changed[i].bytes = slices.Clone(changed[i].bytes)
		}
		for rest := edits; len(rest) >= 4; rest = rest[4:] {
			file := &changed[int(rest[0])%len(changed)]
			starts := append([]int64{0}, file.headers...)
			file.bytes[(starts[int(rest[1])%len(starts)]+int64(rest[2]))%file.used] ^= rest[3]
		}
		if cut > 0 && len(edits) > 0 {
			file := &changed[int(edits[0])%len(changed)]
			file.bytes = file.bytes[:int64(cut-1)%file.used]
		}
		mem := vfs.NewMem()
		require.NoError(t, mem.MkdirAll("log", 0o700))
		for _, file := range changed {
			if repair {
				repairChecksums(file.bytes)
			}
			handle, err := mem.Create(file.path, vfs.WriteCategoryUnspecified)
			require.NoError(t, err)
			_, err = handle.Write(file.bytes)
			require.NoError(t, err)
			require.NoError(t, handle.Close())
		}

		var l *Log
		var err error
		testkit.Bounded(t, 4<<20, func() { l, err = Open(fuzzOptions(mem)) })
		if err != nil {
			require.NotEmpty(t, edits)
			require.ErrorContains(t, err, "log/", "the error names no file")
			return
		}
		defer func() { _ = l.Close() }()
		entries := held(t, l)
		for _, e := range entries {
			// Term 1 has entries that were superseded, and that are back if the end of the log is torn off.
			if !repair && e.Term == 2 {
				require.True(t, sameEntry(written[e.Index-written[0].Index], e), "entry %d has changed", e.Index)
			}
		}

		// A log that opens can be written, and opened again.
		_, last := l.Range()
		state, next := l.State(), span(last+1, last+1, 3, 10)
		require.NoError(t, l.Append(Step{State: state, Entries: next}))
		require.NoError(t, l.Close())
		again, err := Open(fuzzOptions(mem))
		require.NoError(t, err)
		l = again
		require.True(t, slices.EqualFunc(append(entries, next...), held(t, l), sameEntry))
	})
}
