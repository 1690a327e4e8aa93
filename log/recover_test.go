package log

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

func TestOpenNeverInventsALog(t *testing.T) {
	o := Options{FS: vfs.NewMem(), Dir: "log"}
	_, err := Open(o)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, o.FS.MkdirAll(o.Dir, 0o700))
	_, err = Open(o)
	require.ErrorContains(t, err, "no segments")
}

func TestCreateFinishesAnInterruptedCreate(t *testing.T) {
	rng := seeded(t)
	for _, kind := range []fault{powerCut, partialPowerCut, kill} {
		for ops, struck := 0, true; struck; ops++ {
			disk := newFaultyDisk(vfs.NewCrashableMem())
			disk.arm(kind, ops, rng)
			struck = Create(Options{FS: disk.fs, Dir: "a/b/log"}) != nil
			disk.strike()
			require.NoError(t, Create(Options{FS: disk.remains(), Dir: "a/b/log"}))

			l, err := Open(Options{FS: disk.remains().CrashClone(vfs.CrashCloneCfg{}), Dir: "a/b/log"})
			require.NoError(t, err, "%s at operation %d", kind, ops)
			require.NoError(t, model{first: 1, end: 1}.differs(l, 0))
			require.NoError(t, l.Close())
		}
	}
}

func TestCreateRefusesALogThatHoldsAnything(t *testing.T) {
	for name, step := range map[string]Step{
		"a vote":   {State: State{Term: 1, Vote: 2}},
		"a marker": {Marker: Marker{Index: 1}},
		"an entry": {Entries: span(1, 1, 0, 0)},
	} {
		f := newFixture(t)
		f.store(step)
		f.stop()
		require.ErrorIs(t, Create(f.options), fs.ErrExist, name)
	}
}

func TestANewLogIsPrivateAndSmall(t *testing.T) {
	o := Options{Dir: filepath.Join(t.TempDir(), "node", "log")}
	require.NoError(t, Create(o))
	l, err := Open(o)
	require.NoError(t, err)
	require.NoError(t, l.Close())
	info, err := os.Stat(o.Dir)
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o700), info.Mode().Perm())
	info, err = os.Stat(filepath.Join(o.Dir, "0000000000000001.seg"))
	require.NoError(t, err)
	require.EqualValues(t, pageSize, info.Size())
}

func TestOpenReportsDamageAndChangesNothing(t *testing.T) {
	flip := func(i lockstep.Position, within int64, stop func(*fixture)) func(*fixture) string {
		return func(f *fixture) string {
			path, offset := f.frameOf(i)
			stop(f)
			f.content(path)[offset+within] ^= 1
			return fmt.Sprintf("%s is damaged at offset %d", path, offset)
		}
	}
	remove := func(n int) func(*fixture) string {
		return func(f *fixture) string {
			f.cutPower()
			path := f.files(segmentSuffix)[n]
			require.NoError(f.t, f.mem.Remove(path))
			return path + " is missing"
		}
	}
	for name, harm := range map[string]func(*fixture) string{
		"a body in an older segment":        flip(3, 500, (*fixture).cutPower),
		"the last frame of an older one":    flip(14, 500, (*fixture).cutPower),
		"the last frame of the one before":  flip(29, 500, (*fixture).cutPower),
		"a body in the last segment":        flip(33, 500, (*fixture).cutPower),
		"a length in the last segment":      flip(33, 14, (*fixture).cutPower),
		"the last frame after a clean stop": flip(34, 500, (*fixture).stop),
		"the last frame after a recovery":   flip(34, 500, func(f *fixture) { f.cutPower(); f.open(); f.cutPower() }),
		"a missing middle segment":          remove(1),
		"a missing last segment":            remove(2),
		"a file header": func(f *fixture) string {
			f.stop()
			path := f.files(segmentSuffix)[2]
			f.content(path)[20] ^= 1
			return path + " is damaged at offset 0"
		},
		"a segment of another log": func(f *fixture) string {
			other := newFixture(f.t)
			other.add(span(1, 34, 1, 1000))
			f.stop()
			path := f.files(segmentSuffix)[2]
			copy(f.content(path), other.content(path))
			return path + " is damaged at offset 0"
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.add(span(1, 34, 1, 1000))
			require.Len(t, f.segments, 3)
			require.Equal(t, []lockstep.Position{15, 30}, []lockstep.Position{f.segments[0].end, f.segments[1].end})
			want := harm(f)
			f.intercept(func(op errorfs.Op) error {
				require.True(t, op.Kind == errorfs.OpOpen || op.Kind.ReadOrWrite() == errorfs.OpIsRead, "%v", op)
				return nil
			})
			_, err := Open(f.options)
			require.ErrorContains(t, err, want)
			require.ErrorIs(t, err, disk.ErrLost)
		})
	}
}

func TestOpenRefusesANewerFormat(t *testing.T) {
	for _, suffix := range []string{segmentSuffix, tailSuffix} {
		f := newFixture(t)
		f.install(9)
		require.NoError(t, f.Backfill(5, supply(span(5, 9, 1, 10))))
		f.stop()
		path := f.files(suffix)[0]
		h, _ := parseFileHeader(f.content(path))
		h.version++
		h.put(f.content(path))
		_, err := Open(f.options)
		require.ErrorContains(t, err, path+" has format version 2")
	}
}

func TestNoFlippedBitChangesASealedLog(t *testing.T) {
	f := newFixture(t)
	want := model{first: 1, end: 1}
	for _, s := range []Step{
		{State: State{Term: 1}, Entries: span(1, 3, 1, 20)},
		{State: State{Term: 2, Vote: 1}, Marker: Marker{Index: 1, Data: []byte("m")}, Entries: span(3, 4, 2, 9)},
	} {
		f.store(s)
		want = want.after(s)
	}
	f.stop()
	sealed, path, rng := f.mem, f.writer.active.path, seeded(t)
	for offset := range f.writer.offset {
		f.mount(sealed.CrashClone(vfs.CrashCloneCfg{}))
		f.content(path)[offset] ^= 1 << rng.IntN(8)
		if l, err := Open(f.options); err == nil {
			require.NoError(t, want.differs(l, 0), "offset %d", offset)
			require.NoError(t, l.Close())
		} else {
			require.ErrorIs(t, err, errDamaged)
		}
	}
}

func TestATornFrameNeverComesBack(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 2, 1, 6000))
	path, offset := f.frameOf(2)
	f.cutPower()
	whole := bytes.Clone(f.content(path))
	clear(f.content(path)[2*pageSize:])
	require.Less(t, offset, int64(2*pageSize))
	f.open()
	f.cutPower()

	// A later write, of which only the later pages reach the disk, supplies just the missing bytes.
	copy(f.content(path)[2*pageSize:], whole[2*pageSize:])
	f.open()
	f.requireHolds(span(1, 1, 1, 6000))
}

func TestRecoveryWritesTheLastFrameAgain(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 1, 1, 100))
	offset := f.writer.offset
	f.failAll(errorfs.OpFileSyncData)
	require.Error(t, f.Append(Step{Entries: span(2, 2, 1, 100)}))
	require.Error(t, f.Close())

	var writes []int64
	f.intercept(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWriteAt {
			writes = append(writes, op.Offset)
		}
		return nil
	})
	f.open()
	require.Equal(t, offset, writes[0])
	f.cutPower()
	f.open()
	f.requireHolds(span(1, 2, 1, 100))
}

func TestAPayloadCannotPassForAFrame(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 2, 1, 100))
	path, offset := f.writer.active.path, f.writer.offset

	// Aligned copies of the log's own frames, then a frame made for its offset but with a guessed salt.
	payload := slices.Concat(make([]byte, headerSize-recordOverhead), f.content(path)[:offset], make([]byte, headerSize))
	frameHeader{flags: flagSeal}.put(payload[len(payload)-headerSize:], salt(rand.Uint64()), 2*offset+2*headerSize)
	f.add([]Entry{{Index: 3, Data: payload}})
	f.cutPower()
	clear(f.content(path)[offset : offset+headerSize])
	f.open()
	f.requireHolds(span(1, 2, 1, 100))
}

func TestARecycledSegmentShowsNothingOfItsPast(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 34, 1, 1000))
	require.NoError(t, f.Trim(30))
	require.Len(t, f.files(spareSuffix), 2)
	f.add(span(35, 47, 1, 1000))
	require.Len(t, f.files(spareSuffix), 1)
	f.cutPower()
	f.open()
	f.requireHolds(span(30, 47, 1, 1000))
}

func TestOpenDropsDamagedSegmentsOnlyIfTheMarkerCoversThem(t *testing.T) {
	for name, harm := range map[string]func(f *fixture, path string){
		"a frame":  func(f *fixture, path string) { f.content(path)[5000] ^= 1 },
		"a header": func(f *fixture, path string) { f.content(path)[20] ^= 1 },
		"the end":  func(f *fixture, path string) { clear(f.content(path)[5000:]) },
		"the file": func(f *fixture, path string) { require.NoError(t, f.mem.Remove(path)) },
	} {
		for marker, covered := range map[lockstep.Position]bool{28: false, 29: true} {
			f := newFixture(t)
			f.add(span(1, 34, 1, 1000))
			f.store(Step{Marker: Marker{Index: marker}})
			f.stop()
			path := f.files(segmentSuffix)[1]
			harm(f, path)
			if !covered {
				_, err := Open(f.options)
				require.ErrorContains(t, err, path, name)
				continue
			}
			f.open()
			require.ErrorContains(t, f.Skipped(), path, name)
			f.cutPower()
			f.open()
			require.NoError(t, f.Skipped(), name)
			f.requireHolds(span(30, 34, 1, 1000))
		}
	}
}

func TestOpenRefusesALogThatEndsBeforeItOnceDid(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 3, 1, 100))
	path, offset := f.frameOf(3)
	f.options.Reached = f.End()
	f.cutPower()
	f.open()
	require.Equal(t, f.options.Reached, f.End())
	f.cutPower()
	clear(f.content(path)[offset:])
	_, err := Open(f.options)
	require.ErrorContains(t, err, fmt.Sprintf("%s is damaged at offset %d", path, offset))
}
