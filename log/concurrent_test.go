package log

import (
	"errors"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

// Committed entries have term 1. Entries of term 2 are always superseded before they commit.
func TestEverythingAtOnce(t *testing.T) {
	const size = 200
	rng := seeded(t)
	f := newFixture(t, func(o *Options) { o.CacheBytes = 4 << 10 })
	var done atomic.Bool
	var group sync.WaitGroup
	defer group.Wait()
	defer done.Store(true)
	repeat := func(work func()) {
		group.Go(func() {
			for !done.Load() && !t.Failed() {
				work()
				runtime.Gosched()
			}
		})
	}
	for range 2 {
		r, i := f.NewReader(), lockstep.Position(1)
		repeat(func() {
			for ; i <= f.CommitPosition(); i++ {
				e, err := r.Read(i)
				if errors.Is(err, ErrGone) || !assert.NoError(t, err) || !assert.Equal(t, span(i, i, 1, size)[0], e) {
					break
				}
			}
			i, _ = f.Range()
		})
	}
	repeat(func() {
		first, last := f.Range()
		f.Header(last)
		f.Bytes(first, last)
		entries, err := f.Entries(first, last+1, math.MaxInt)
		if err != nil && !errors.Is(err, ErrGone) {
			assert.ErrorContains(t, err, "past the last")
		}
		for n, e := range entries {
			i := first + lockstep.Position(n)
			assert.True(t, sameEntry(span(i, i, e.Term, size)[0], e), "entry %d", i)
			assert.False(t, n > 0 && e.Term < entries[n-1].Term, "entries %d and %d were never held together", i-1, i)
		}
	})
	repeat(func() { assert.NoError(t, f.Trim(max(f.CommitPosition(), 100)-100)) })
	repeat(func() {
		// The start may move up before Backfill reads it, so entries are made on demand.
		first, _ := f.Range()
		i := max(first, 11) - 10
		err := f.Backfill(i, func() (Entry, error) {
			i++
			return span(i-1, i-1, 1, size)[0], nil
		})
		if err != nil {
			assert.ErrorIs(t, err, ErrSuperseded)
		}
	})

	last := lockstep.Position(0)
	for range 800 {
		if rng.IntN(100) == 0 {
			last += 5
			require.NoError(t, f.Append(Step{Marker: Marker{Index: last}, Install: true}))
		}
		require.NoError(t, f.Append(Step{Entries: span(last+1, last+4, 2, size)}))
		count := lockstep.Position(1 + rng.IntN(6))
		require.NoError(t, f.Append(Step{Entries: span(last+1, last+count, 1, size)}))
		last += count
		f.Commit(last)
		runtime.Gosched()
	}
	done.Store(true)
	group.Wait()
	first, _ := f.Range()
	f.stop()
	f.open()
	if first <= last {
		f.requireHolds(span(first, last, 1, size))
	}
}

// stall runs call until its first file operation of this kind, and holds it there until resume is
// called. Whatever waits for it meanwhile hangs the test.
func (f *fixture) stall(kind errorfs.OpKind, call func()) (resume func()) {
	reached, release, finished := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	f.intercept(func(op errorfs.Op) error {
		if op.Kind == kind && !taken.Swap(true) {
			close(reached)
			<-release
		}
		return nil
	})
	go func() {
		defer close(finished)
		call()
	}()
	<-reached
	resume = sync.OnceFunc(func() {
		close(release)
		<-finished
	})
	f.t.Cleanup(resume)
	return resume
}

func TestNothingWaitsForAnAppendOrSeesItEarly(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 17, 1, 1000))
	resume := f.stall(errorfs.OpFileSyncData, func() {
		assert.NoError(t, f.Append(Step{State: State{Term: 2}, Entries: span(17, 18, 2, 10)}))
	})
	f.Commit(16)
	_, err := f.NewReader().Read(16)
	require.NoError(t, err)
	require.NoError(t, f.Trim(15))
	f.requireHolds(span(15, 17, 1, 1000))
	require.Equal(t, State{Term: 1}, f.State())
	resume()
	require.Equal(t, State{Term: 2}, f.State())
}

func TestAppendWaitsForNoOtherIO(t *testing.T) {
	for name, c := range map[string]struct {
		kind errorfs.OpKind
		call func(*fixture) error
	}{
		"a read":     {errorfs.OpFileReadAt, func(f *fixture) error { _, err := f.NewReader().Read(10); return err }},
		"a trim":     {errorfs.OpFileSync, func(f *fixture) error { return f.Trim(30) }},
		"a backfill": {errorfs.OpRename, func(f *fixture) error { return f.Backfill(5, supply(span(5, 9, 1, 10))) }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.install(9)
			f.add(span(10, 43, 1, 1000))
			f.Commit(43)
			resume := f.stall(c.kind, func() { assert.NoError(t, c.call(f)) })
			f.add(span(44, 90, 1, 1000))
			resume()
		})
	}
}

func TestALateStandbyLetsTheSegmentGrowAndCloseWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		resume := f.stall(errorfs.OpRename, func() { assert.NoError(t, f.Append(Step{Entries: span(1, 9, 1, 1000)})) })
		require.NoError(t, f.Append(Step{Entries: span(10, 20, 1, 1000)}))
		require.Len(t, f.segments, 1)

		closed := make(chan error, 1)
		go func() { closed <- f.Close() }()
		synctest.Wait()
		require.Empty(t, closed)
		resume()
		require.NoError(t, <-closed)
		f.open()
		f.requireHolds(span(1, 20, 1, 1000))
	})
}

func TestAReadOvertakenByAnInstallReturnsNothing(t *testing.T) {
	f := newFixture(t)
	f.add(span(1, 3, 1, 10))
	f.Commit(3)
	resume := f.stall(errorfs.OpFileReadAt, func() {
		_, err := f.NewReader().Read(2)
		assert.ErrorIs(t, err, ErrGone)
	})
	f.install(9)
	resume()
}
