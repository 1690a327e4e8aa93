package streamstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const mib = 1 << 20

// meteredFS notes the peak size of the store's directory, which comes just before a file is removed.
type meteredFS struct {
	vfs.FS
	dir  string
	mu   sync.Mutex
	peak int64
}

func (fs *meteredFS) Remove(path string) error {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.PathBase(path) != tableName { // that one has a second name by now
		fs.peak = max(fs.peak, fs.size(""))
	}
	return fs.FS.Remove(path)
}

// size sums the files with a suffix. It counts a WAL with the blocks that Pebble allocates ahead.
func (fs *meteredFS) size(suffix string) (total int64) {
	const walStep = 8 * mib * 11 / 10
	names, _ := fs.List(fs.dir)
	for _, name := range names {
		info, err := fs.Stat(fs.PathJoin(fs.dir, name))
		switch {
		case err != nil || !strings.HasSuffix(name, suffix):
		case strings.HasSuffix(name, ".log"):
			total += (info.Size()/walStep + 1) * walStep
		default:
			total += info.Size()
		}
	}
	return total
}

// flood publishes random events as fast as a store takes them. Entry i has the time i, and one chunk for each stream in turn.
type flood struct {
	streams, chunkBytes int
	// prefix starts the streams' names.
	prefix string
	chunks int
}

func (f *flood) name(i int) string { return fmt.Sprint(f.prefix, "trades/", i) }

func (f *flood) publish(t *testing.T, s *Store, bytes int) {
	noise := make([]byte, mib+f.chunkBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var b stream.Builder
	var err error
	for ; bytes > 0 && err == nil; bytes -= f.chunkBytes {
		number := uint64(f.chunks/f.streams + 1)
		f.chunks++
		b.Add(number, lockstep.CallPosition{Entry: lockstep.Position(f.chunks), Index: 1}, int64(f.chunks), noise[rand.IntN(mib):][:f.chunkBytes-40])
		err = publish(s, b.Finish(nil, f.name((f.chunks-1)%f.streams)))
	}
	require.NoError(t, errors.Join(err, s.Sync()))
}

// requireFound returns the number of the last event that one read gives.
func requireFound(t *testing.T, s *Store, name string, after uint64) uint64 {
	chunks, place, err := s.Read(name, after, nil)
	require.NoError(t, err)
	require.NotEmpty(t, chunks, "%s after %d", name, after)
	return place.After
}

// kept reads every event that has not been trimmed, and returns the size of their chunks.
func (f *flood) kept(t *testing.T, s *Store) (bytes int64) {
	for i := range f.streams {
		durable, _ := s.records(f.name(i))
		for after := durable.Gone; after < durable.Last; {
			after = requireFound(t, s, f.name(i), after)
		}
		bytes += int64(durable.Last-durable.Gone) * int64(f.chunkBytes)
	}
	return bytes
}

// retained is a store with Retain running.
type retained struct {
	*Store
	fs     *meteredFS
	before atomic.Int64
	stop   func()
}

func startRetaining(t *testing.T, fs vfs.FS, dir string, r Retention) *retained {
	s := &retained{fs: &meteredFS{FS: fs, dir: dir}}
	o := options(s.fs)
	o.Dir = dir
	var err error
	s.Store, err = Open(o)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		s.Retain(ctx, func(Space) Retention { r.Before = s.before.Load(); return r }, func(error) {})
	})
	s.stop = sync.OnceFunc(func() { cancel(); running.Wait(); s.Close() })
	t.Cleanup(s.stop)
	return s
}

func (s *retained) awaitTablesWithin(t *testing.T, bytes int64) {
	testkit.Await(t, "the space is given back", func() bool { return s.Err() != nil || s.fs.size(".sst") <= bytes })
	require.NoError(t, s.Err())
}

type spaceCase struct {
	flood
	limit, published int
	// keptPercent is how much of the limit must stay readable.
	keptPercent int64
}

func (c spaceCase) run(t *testing.T, fs vfs.FS, dir string) {
	limit := int64(c.limit)
	s, begun := startRetaining(t, fs, dir, Retention{MaxBytes: limit}), time.Now()
	c.publish(t, s.Store, c.published)
	took := time.Since(begun)
	testkit.Await(t, "all is trimmed", func() bool { return !s.measure().Exceeds(limit) })
	require.NoError(t, s.Sync())
	s.awaitTablesWithin(t, withKeys(limit)+tolerated(withKeys(limit)))
	kept := c.kept(t, s.Store)
	assert.LessOrEqual(t, kept, limit)
	assert.Greater(t, kept+int64(c.chunkBytes), limit*c.keptPercent/100)

	s.before.Store(math.MaxInt64)
	s.awaitTablesWithin(t, tolerated(0)+mib)
	s.stop()
	peak, bound := max(s.fs.peak, s.fs.size("")), limit+limit/4+fixedBytes
	t.Logf("published in %v, kept %d MiB, peak %d of %d MiB", took, kept/mib, peak/mib, bound/mib)
	assert.LessOrEqual(t, peak, bound)
}

// The long tests have these cases at full size, on a real disk.
func TestTrimmingGivesTheSpaceBack(t *testing.T) {
	for name, c := range map[string]spaceCase{
		"ingested":   {flood{streams: 2, chunkBytes: 64 << 10}, 16 * mib, 160 * mib, 100},
		"batched":    {flood{streams: 300, chunkBytes: 16 << 10}, 16 * mib, 64 * mib, 100},
		"long names": {flood{streams: 50, chunkBytes: 64, prefix: strings.Repeat("n", 480)}, mib, 2 * mib, 25},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) { c.run(t, vfs.NewMem(), "streams") })
		})
	}
}

// The first release trimmed without reclaiming, and did not count keys.
func TestSpaceThatAnEarlierRunLeftIsGivenBack(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		fs, f := vfs.NewMem(), flood{streams: 1, chunkBytes: 64 << 10}
		old := open(t, fs)
		f.publish(t, old, 48*mib)
		_, err := old.Trim(Retention{MaxBytes: 4 * mib})
		require.NoError(t, err)
		want := old.meta
		value, err := binary.Append(nil, binary.LittleEndian, want)
		require.NoError(t, errors.Join(err, old.db.handle.Load().Set(metaKey, value[:len(value)-8], pebble.Sync)))
		old.Close()

		s := startRetaining(t, fs, "streams", Retention{MaxBytes: 4 * mib})
		assert.Equal(t, want, s.measure().meta)
		s.awaitTablesWithin(t, 4*mib+tolerated(5*mib))
		assert.EqualValues(t, 4*mib, f.kept(t, s.Store))
	})
}

func TestWritersWaitForTrimmingButNotForAnArchiveOrAView(t *testing.T) {
	const published = 48 * mib
	for name, archive := range map[string]func(*testing.T) error{
		"failing archive": func(*testing.T) error { return errors.New("it is down") },
		"hung archive":    func(t *testing.T) error { <-t.Context().Done(); return t.Context().Err() },
		"view":            nil,
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				f, r := flood{streams: 1, chunkBytes: 64 << 10}, Retention{MaxBytes: mib}
				if archive != nil {
					r.Archive = func(string, []lockstep.Event) error { return archive(t) }
				}
				s := startRetaining(t, vfs.NewMem(), "streams", r)
				f.publish(t, s.Store, mib)
				if archive == nil {
					view, err := s.View()
					require.NoError(t, err)
					defer view.Close()
				}
				f.publish(t, s.Store, published-mib)
				time.Sleep(time.Second)
				assert.EqualValues(t, published, f.kept(t, s.Store))
			})
		})
	}
	t.Run("slow trimming", func(t *testing.T) {
		testkit.RunSimulated(t, func(t *testing.T) {
			f, s := flood{streams: 1, chunkBytes: 64 << 10}, open(t, vfs.NewMem())
			defer s.Close()
			ctx, cancel := context.WithCancel(t.Context())
			var running sync.WaitGroup
			var most int64
			running.Go(func() {
				s.Retain(ctx, func(space Space) Retention {
					most = max(most, space.meta.Bytes)
					if most > 0 {
						time.Sleep(time.Minute)
					}
					return Retention{MaxBytes: mib}
				}, nil)
			})
			synctest.Wait()
			f.publish(t, s, published)
			cancel()
			running.Wait()
			assert.Less(t, most, ceiling(mib)+mib)
		})
	})
}

// Events that fill a hole are older than those that have been trimmed, and lie before them.
func TestReclaimingSparesWhatFillsAHole(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		f := flood{streams: 1, chunkBytes: mib}
		peer, s := open(t, vfs.NewMem()), open(t, vfs.NewMem())
		defer peer.Close()
		defer s.Close()
		f.publish(t, peer, 2*mib)
		s.Join(2, 2, map[string]uint64{f.name(0): 2})
		f.publish(t, s, 24*mib)
		_, err := s.Trim(Retention{})
		require.NoError(t, err)
		chunks, _, err := peer.Read(f.name(0), 0, nil)
		require.NoError(t, errors.Join(err, s.Fill(f.name(0), chunks), s.Sync()))

		w := sweep{store: s}
		for more := true; more; {
			more, err = w.step(t.Context(), s.measure())
			require.NoError(t, err)
		}
		assert.Less(t, s.measure().data, int64(10*mib))
		assert.EqualValues(t, 1, requireFound(t, s, f.name(0), 0))
		_, err = s.Trim(Retention{})
		require.NoError(t, err)
		assert.Zero(t, s.meta.Bytes+s.meta.KeyBytes, "it is trimmed in its turn")
	})
}

func TestFillingAHoleDoesNotTrimTheEventsAfterIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		f, limit := flood{streams: 1, chunkBytes: 64 << 10}, Retention{MaxBytes: 4 * mib}
		peer, s := open(t, vfs.NewMem()), open(t, vfs.NewMem())
		defer peer.Close()
		defer s.Close()
		f.publish(t, peer, 4*mib)
		name, last := f.name(0), uint64(f.chunks)
		s.Join(lockstep.Position(last), int64(last), map[string]uint64{name: last})
		f.publish(t, s, 3*mib)
		time.Sleep(commitInterval / 2) // no commit comes of itself during what follows
		for after := uint64(0); after < last; {
			chunks, place, err := peer.Read(name, after, nil)
			require.NoError(t, errors.Join(err, s.Fill(name, chunks)))
			after = place.After
		}
		for range 2 {
			_, err := s.Trim(limit)
			require.NoError(t, errors.Join(err, s.Sync()))
		}
		assert.Equal(t, limit.MaxBytes, f.kept(t, s), "the newest events are kept, without a gap")
	})
}

func TestReadersDoNotWaitBehindASyncThatHangs(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var slow testkit.SlowDisk
		s := startRetaining(t, slow.Wrap(vfs.NewMem()), "streams", Retention{MaxBytes: mib})
		require.NoError(t, errors.Join(publish(s.Store, oneEvent(1)), s.Sync()))
		defer slow.Hang("")()
		require.NoError(t, publish(s.Store, oneEvent(2)))
		time.Sleep(time.Second)

		begun := time.Now()
		assert.EqualValues(t, 1, requireFound(t, s.Store, "a", 0))
		place, err := s.Locate("another", 0)
		require.NoError(t, err)
		assert.Equal(t, schema.OutcomeFound, place.Outcome)
		assert.Zero(t, s.Incomplete())
		assert.Zero(t, time.Since(begun))

		_, err = s.Locate("a", 2)
		require.ErrorIs(t, err, ErrSlow)
		_, _, err = s.Find("a", 2)
		require.ErrorIs(t, err, ErrSlow)
	})
}
