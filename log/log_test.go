package log

import (
	"errors"
	"io"
	"math"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

func largeSegments(o *Options) { o.SegmentBytes = 0 }

func TestAppendRefusesABadStepAndCarriesOn(t *testing.T) {
	f := newFixture(t)
	f.install(9)
	require.NoError(t, f.Backfill(5, supply(span(5, 9, 1, 10))))
	f.add(span(10, 14, 1, 10))
	require.ErrorContains(t, f.Append(Step{Entries: span(9, 9, 2, 10)}), "settled")
	f.Commit(12)
	for want, step := range map[string]Step{
		"gap after 14":          {Entries: span(16, 16, 1, 10)},
		"gap after 20":          {Marker: Marker{Index: 20}, Install: true, Entries: span(22, 22, 1, 10)},
		"below 21 is settled":   {Marker: Marker{Index: 20}, Install: true, Entries: span(15, 22, 1, 10)},
		"commit position is 12": {Entries: span(12, 15, 2, 10)},
		"17 where 16 belongs":   {Entries: slices.Concat(span(15, 15, 1, 10), span(17, 17, 1, 10))},
		"cannot install":        {Marker: Marker{Index: 11}, Install: true},
	} {
		require.ErrorContains(t, f.Append(step), want)
	}
	f.add(span(13, 13, 2, 10))
	f.requireHolds(slices.Concat(span(5, 12, 1, 10), span(13, 13, 2, 10)))
}

func TestAppendIsOneWriteAndOneSyncEvenAtRollover(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 10, 1, 1000))
	var ops []errorfs.OpKind
	f.intercept(func(op errorfs.Op) error {
		ops = append(ops, op.Kind)
		return nil
	})
	f.add(span(11, 17, 1, 1000))
	require.Len(t, f.segments, 2)
	require.Equal(t, slices.Repeat([]errorfs.OpKind{errorfs.OpFileWriteAt, errorfs.OpFileSyncData}, 7), ops)
}

func TestAFailedAppendIsTheLast(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpFileWriteAt, errorfs.OpFileSyncData} {
		f := newFixture(t)
		f.add(span(1, 2, 1, 10))
		f.failAll(kind)
		require.ErrorIs(t, f.Append(Step{Entries: span(3, 3, 1, 10)}), errorfs.ErrInjected)
		f.requireHolds(span(1, 2, 1, 10))

		f.intercept(func(op errorfs.Op) error {
			require.NotEqual(t, errorfs.OpFileWriteAt, op.Kind)
			return nil
		})
		require.ErrorIs(t, f.Append(Step{Entries: span(3, 3, 1, 10)}), errorfs.ErrInjected)
		require.ErrorIs(t, f.Close(), errorfs.ErrInjected)
	}
}

func TestEntriesStopsOnceTheLimitIsPassed(t *testing.T) {
	const size = recordOverhead + 100
	for _, cacheBytes := range []int64{1, 1000, 1 << 20} {
		f := newFixture(t, func(o *Options) { o.CacheBytes = cacheBytes })
		f.add(span(1, 10, 1, 100))
		for limit, count := range map[int]int{-1: 1, 0: 1, size - 1: 1, size: 2, 8*size + 1: 9, math.MaxInt: 10} {
			got, err := f.Entries(1, 11, limit)
			require.NoError(t, err)
			require.Equal(t, span(1, lockstep.Position(count), 1, 100), got)
		}
		_, err := f.Entries(0, 2, 0)
		require.ErrorIs(t, err, ErrGone)
		_, err = f.Entries(1, 12, 0)
		require.ErrorContains(t, err, "past the last")
		require.EqualValues(t, 10*size, f.Bytes(0, math.MaxUint64))
		require.Zero(t, f.Bytes(math.MaxUint64, 3))
	}
}

func TestCommitOnlyRisesAndIsNotStored(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 3, 1, 10))
	f.Commit(2)
	f.Commit(1)
	require.EqualValues(t, 2, f.CommitPosition())
	require.Len(t, f.Committed(), 1)
	f.stop()
	f.open()
	require.Zero(t, f.CommitPosition())
}

func TestAReaderKeepsNothingThatMayChange(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 6, 1, 10))
	f.Commit(3)
	r := f.NewReader()
	for i := range lockstep.Position(3) {
		_, err := r.Read(i + 1)
		require.NoError(t, err)
	}
	_, err := r.Read(4)
	require.ErrorContains(t, err, "above the commit position")

	f.add(span(4, 6, 2, 10))
	f.Commit(6)
	e, err := r.Read(4)
	require.NoError(t, err)
	require.Equal(t, span(4, 4, 2, 10)[0], e)

	f.install(6)
	_, err = r.Read(5)
	require.ErrorIs(t, err, ErrGone)
	f.stop()
	_, err = r.Read(5)
	require.ErrorIs(t, err, errClosed)
}

func TestEveryReadFromDiskIsVerified(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 3, 1, 100))
	f.Commit(3)
	path, offset := f.frameOf(2)
	f.content(path)[offset+150] ^= 1
	_, err := f.Entries(1, 4, math.MaxInt)
	require.ErrorIs(t, err, errDamaged)
	r := f.NewReader()
	for i, want := range []error{nil, errDamaged, nil} {
		_, err = r.Read(lockstep.Position(i + 1))
		require.ErrorIs(t, err, want)
	}
}

func TestAnEntryMayBeFarLargerThanASegment(t *testing.T) {
	f := newFixture(t)
	want := slices.Concat(span(1, 1, 1, 10), span(2, 2, 1, 12<<20), span(3, 3, 1, 10))
	f.add(want)
	f.cutPower()
	f.open()
	f.requireHolds(want)
	require.NoError(t, f.Trim(2))
	require.Empty(t, f.files(spareSuffix))
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	a := newAppender(t, Options{CacheBytes: 4096}, 200, 150)
	a.step(t)
	require.Zero(t, testing.AllocsPerRun(100, func() { a.step(t) }))

	a.Commit(a.next - 1)
	r, i := a.NewReader(), lockstep.Position(0)
	require.Zero(t, testing.AllocsPerRun(3, func() {
		for range 5000 {
			i++
			if _, err := r.Read(i); err != nil {
				t.Fatal(err)
			}
		}
	}))
}

func TestTrimKeepsTheStateAndTheMarker(t *testing.T) {
	f := newFixture(t)
	marker := Marker{Index: 1, Term: 1, Data: []byte("image")}
	f.store(Step{Marker: marker, Entries: span(1, 1, 1, 10)})
	// The last step fills its segment, so the newest one holds nothing yet.
	for i := lockstep.Position(2); len(f.segments) < 8; i++ {
		f.add(span(i, i, 7, 1000))
	}
	require.NoError(t, f.Trim(math.MaxUint64))
	require.Len(t, f.files(segmentSuffix), 2)
	require.Len(t, f.files(spareSuffix), maxSpares)
	f.cutPower()
	f.open()
	require.Equal(t, State{Term: 7, Commit: 1}, f.State())
	require.Equal(t, marker, f.Marker())
}

func TestAnyTrimReclaimsWhatAnInstallVoided(t *testing.T) {
	for _, reopen := range []bool{false, true} {
		f := newFixture(t)
		f.install(9)
		require.NoError(t, f.Backfill(5, supply(span(5, 9, 1, 10))))
		f.add(span(10, 43, 1, 1000))
		f.install(20)
		if reopen {
			f.cutPower()
			f.open()
		}
		require.NoError(t, f.Trim(0))
		require.Len(t, f.files(segmentSuffix), 1)
		require.Empty(t, f.files(tailSuffix))
	}
}

func TestAFailedTrimCannotCutOffALaterBackfill(t *testing.T) {
	f := newFixture(t)
	f.install(9)
	f.add(span(10, 43, 1, 1000))
	f.failAll(errorfs.OpRename)
	require.ErrorIs(t, f.Trim(30), errorfs.ErrInjected)
	f.intercept(nil)
	require.NoError(t, f.Backfill(5, supply(span(5, 43, 1, 1000))))
	f.cutPower()
	f.open()
	f.requireHolds(span(5, 43, 1, 1000))
}

func TestBackfillJoinsAnywhereInTheIndex(t *testing.T) {
	for _, last := range []lockstep.Position{3*slotsPerBlock - 2, 3*slotsPerBlock - 1, 3 * slotsPerBlock} {
		for _, held := range []lockstep.Position{0, 1500} {
			f := newFixture(t, largeSegments)
			f.install(last)
			f.store(Step{Entries: span(last+1, last+held, 1, 150)})
			require.NoError(t, f.Backfill(700, supply(span(700, last, 1, 150))))
			require.NoError(t, f.Backfill(700, nil))
			require.NoError(t, f.Backfill(1, supply(span(1, 699, 1, 150))))
			want := span(1, last+held+1, 1, 150)
			f.add(want[len(want)-1:])
			for range 2 {
				f.requireHolds(want)
				require.EqualValues(t, len(want)*(recordOverhead+150), f.Bytes(0, math.MaxUint64))
				f.cutPower()
				f.open()
			}
			require.NoError(t, f.Trim(last-1))
			f.requireHolds(want[699:])
			require.Len(t, f.files(tailSuffix), 1)
		}
	}
}

func TestAFailedBackfillLeavesNothing(t *testing.T) {
	f := newFixture(t)
	f.install(9)
	f.add(span(10, 43, 1, 1000))
	require.ErrorIs(t, f.Backfill(5, supply(span(5, 7, 1, 10))), io.EOF)
	require.ErrorContains(t, f.Backfill(5, supply(span(6, 10, 1, 10))), "6 where 5 belongs")
	next := supply(span(5, 9, 1, 10))
	require.ErrorIs(t, f.Backfill(5, func() (Entry, error) {
		e, err := next()
		return e, errors.Join(err, f.Trim(30))
	}), ErrSuperseded)
	require.Empty(t, f.files(tailSuffix))
	require.Empty(t, f.files(tempSuffix))
}

func TestATailVoidedAtTheLastMomentStaysVoid(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 20, 1, 1000))
	require.NoError(t, f.Trim(14))
	f.intercept(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpRename {
			f.install(14)
		}
		if op.Kind == errorfs.OpRemove {
			return errorfs.ErrInjected
		}
		return nil
	})
	require.ErrorIs(t, f.Backfill(5, supply(span(5, 14, 1, 10))), ErrSuperseded)
	require.Len(t, f.files(tailSuffix), 1)
	f.intercept(nil)
	f.add(span(15, 15, 2, 10))
	f.cutPower()
	f.open()
	f.requireHolds(span(15, 15, 2, 10))
	require.Empty(t, f.files(tailSuffix))
}

func TestADamagedTailIsDropped(t *testing.T) {
	for _, offset := range []int{20, headerSize + 20, 300} {
		f := newFixture(t)
		f.install(9)
		f.add(span(10, 10, 1, 100))
		require.NoError(t, f.Backfill(5, supply(span(5, 9, 1, 100))))
		f.stop()
		f.content(f.files(tailSuffix)[0])[offset] ^= 1
		f.open()
		f.requireHolds(span(10, 10, 1, 100))
		require.Empty(t, f.files(tailSuffix))
		require.NoError(t, f.Backfill(5, supply(span(5, 9, 1, 100))))
		f.requireHolds(span(5, 10, 1, 100))
	}
}

func TestOnlyALargeFrameBringsHugePages(t *testing.T) {
	f := newFixture(t, largeSegments)
	want := slices.Concat(span(1, 20, 1, smallFrameBytes-2*headerSize), span(21, 21, 1, largeFrameBytes), span(22, 22, 1, 10))
	f.add(want[:20])
	require.False(t, f.writer.pages.buffer.huge)
	f.add(want[20:])
	require.True(t, f.writer.pages.buffer.huge)
	f.cutPower()
	f.open()
	f.requireHolds(want)
}
