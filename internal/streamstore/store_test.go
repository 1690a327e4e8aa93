package streamstore

import (
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func options(fs vfs.FS) Options {
	return Options{FS: fs, Dir: "streams", Incarnation: 7, Logger: slog.New(slog.DiscardHandler)}
}

func open(t testing.TB, fs vfs.FS) *Store {
	s, err := Open(options(fs))
	require.NoError(t, err)
	return s
}

// publish appends an entry's chunks, and releases them at once.
func publish(s *Store, chunks []stream.Output) error {
	defer s.Release(math.MaxInt64)
	return s.Append(chunks)
}

// history is what a service has published. Entry i, from 1, has the time 10*i.
type history struct {
	entries [][]stream.Output
	// heads[i] is after entry i, and times[name][n-1] is that of event n.
	heads []map[string]uint64
	times map[string][]int64
}

var names = []string{"a", "a/b", "b"}

func newHistory(random *rand.Rand, entries int) *history {
	h := &history{heads: []map[string]uint64{{}}, times: map[string][]int64{}}
	for entry := 1; entry <= entries; entry++ {
		var chunks []stream.Output
		heads := map[string]uint64{}
		for _, name := range names {
			var b stream.Builder
			for range random.IntN(4) {
				h.times[name] = append(h.times[name], int64(10*entry))
				number := uint64(len(h.times[name]))
				payload := fmt.Appendf(make([]byte, random.IntN(20)/19*stream.ChunkBytes), "%s %d", name, number)
				b.Add(number, lockstep.CallPosition{Entry: lockstep.Position(entry), Index: 1}, int64(10*entry), payload)
			}
			chunks = b.Finish(chunks, name)
			if len(h.times[name]) > 0 {
				heads[name] = uint64(len(h.times[name]))
			}
		}
		h.entries, h.heads = append(h.entries, chunks), append(h.heads, heads)
	}
	return h
}

// requireRead requires that what is read is the history's, and returns the place.
func requireRead(t *testing.T, s *Store, name string, after uint64) wire.Place {
	chunks, place, err := s.Read(name, after, nil)
	require.NoError(t, err)
	frame, err := wire.Decode(new(wire.Encoder).Events(chunks)[4:])
	require.NoError(t, err)
	_, last, err := frame.Events(after)
	require.NoError(t, err)
	if place.Outcome == schema.OutcomeFound {
		require.Equal(t, last, place.After)
	}
	for len(chunks) > 0 {
		var chunk []byte
		chunk, chunks = stream.Split(chunks)
		for c := stream.Peek(chunk); c.Events.Count > 0; {
			e := c.Next(7)
			want := fmt.Sprintf("%s %d", name, e.Cursor.Number)
			require.Equal(t, want, string(e.Payload[len(e.Payload)-len(want):]))
		}
	}
	return place
}

// A replica that applies, skips by image, fills, trims and loses power never gives a wrong event or place, and
// calls an event trimmed only if it was archived.
func TestTheStoreAgreesWithAModel(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			h, fs, peer := newHistory(random, 60), vfs.NewCrashableMem(), open(t, vfs.NewMem())
			defer peer.Close()
			for _, chunks := range h.entries {
				require.NoError(t, publish(peer, chunks))
			}
			require.NoError(t, peer.Sync())
			s := open(t, fs)
			defer func() { s.Close() }()
			archived, seen := map[string]bool{}, map[string]uint64{}
			applied, image, stored := 0, 0, lockstep.Position(0)
			for applied < len(h.entries) {
				switch name := names[random.IntN(len(names))]; random.IntN(12) {
				case 0:
					image = min(applied+random.IntN(6), len(h.entries))
					applied, stored = image, s.Join(lockstep.Position(image), int64(10*image), h.heads[image])
				case 1:
					cut := fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: random})
					s.Close()
					fs, s = cut, open(t, cut)
					for name, last := range seen {
						durable, _ := s.records(name)
						require.GreaterOrEqual(t, durable.Last, last)
					}
					applied, stored = image, s.Join(lockstep.Position(image), int64(10*image), h.heads[image])
				case 2:
					if hole, ok := s.Holes()[name]; ok {
						chunks, _, err := peer.Read(name, hole.After, nil)
						require.NoError(t, err)
						require.NoError(t, s.Fill(name, chunks))
						require.NoError(t, s.Sync())
					}
				case 3:
					_, err := s.Trim(Retention{Before: int64(10*applied - random.IntN(200)), MaxBytes: 200 << 10, Archive: func(name string, events []lockstep.Event) error {
						for _, e := range events {
							archived[fmt.Sprint(name, e.Cursor.Number)] = true
						}
						return nil
					}})
					require.NoError(t, err)
				case 4, 5:
					require.NoError(t, s.Sync())
					durable, _ := s.records(name)
					seen[name] = durable.Last
					missing := func(n uint64) bool {
						return slices.ContainsFunc(durable.holes, func(h Hole) bool { return h.After < n && n <= h.Last })
					}
					for after := range durable.Last {
						switch place := requireRead(t, s, name, after); place.Outcome {
						case schema.OutcomeTrimmed:
							for n := after + 1; n <= place.After; n++ {
								require.True(t, archived[fmt.Sprint(name, n)], "event %d", n)
							}
						case schema.OutcomeLacking:
							require.True(t, missing(after+1))
						default:
							require.Greater(t, place.After, after)
						}
					}
					for at := int64(0); at <= int64(10*applied+10); at += 5 {
						want, _ := slices.BinarySearch(h.times[name][:durable.Last], at)
						place, err := s.Locate(name, at)
						require.NoError(t, err)
						if place.Outcome == schema.OutcomeFound {
							require.EqualValues(t, want, place.After, "at %d", at)
						} else if len(durable.holes) == 0 {
							require.Less(t, uint64(want), durable.Gone, "at %d", at)
						}
					}
				default:
					applied++
					if lockstep.Position(applied) > stored && len(h.entries[applied-1]) > 0 {
						require.NoError(t, s.Append(h.entries[applied-1]))
						s.Release(lockstep.Position(max(applied-random.IntN(4), 0)))
					}
				}
			}
		})
	}
}

func oneEvent(number uint64) []stream.Output {
	var b stream.Builder
	b.Add(number, lockstep.CallPosition{Entry: lockstep.Position(number), Index: 1}, 1, fmt.Append(nil, "a ", number))
	return b.Finish(nil, "a")
}

func TestAServiceThatNeverPublishesHasNoDatabase(t *testing.T) {
	fs := vfs.NewMem()
	s := open(t, fs)
	s.Join(9, 9, nil)
	require.NoError(t, s.Sync())
	assert.Equal(t, wire.Place{Outcome: schema.OutcomeFound}, requireRead(t, s, "a", 0))
	_, err := s.Trim(Retention{Before: math.MaxInt64})
	require.NoError(t, err)
	s.Close()
	names, err := fs.List("")
	require.NoError(t, err)
	assert.Empty(t, names)
}

func TestAWaitingReaderIsWokenAndThenForgotten(t *testing.T) {
	s := open(t, vfs.NewMem())
	defer s.Close()
	changed, forget := s.Watch("a", 0)
	_, forgetOther := s.Watch("never published", 0)
	require.NoError(t, publish(s, oneEvent(1)))
	<-changed
	assert.EqualValues(t, 1, requireRead(t, s, "a", 0).After)
	forget()
	forgetOther()
	assert.Empty(t, s.watches)
}

func TestAnEventIsNeitherReadNorStoredBeforeItIsReleased(t *testing.T) {
	fs := vfs.NewMem()
	s := open(t, fs)
	for n := range uint64(3) {
		require.NoError(t, s.Append(oneEvent(n+1)))
	}
	for n := range uint64(3) {
		s.Release(lockstep.Position(n))
		require.NoError(t, s.Sync())
		assert.Equal(t, n, requireRead(t, s, "a", 0).After)
	}
	s.Close()
	s = open(t, fs)
	defer s.Close()
	assert.EqualValues(t, 2, s.Join(0, 0, nil))
	assert.EqualValues(t, 2, requireRead(t, s, "a", 0).After)
}

func TestStreamsThatDoNotFitAreRefused(t *testing.T) {
	fs := vfs.NewMem()
	s := open(t, fs)
	require.NoError(t, publish(s, oneEvent(1)))
	require.NoError(t, s.Sync())
	require.ErrorContains(t, s.Append(oneEvent(3)), `stream "a" ends with event 1`)
	s.Close()

	other := options(fs)
	other.Incarnation++
	_, err := Open(other)
	require.ErrorContains(t, err, "another cluster")

	s = open(t, fs)
	s.meta.Version++
	require.NoError(t, publish(s, oneEvent(2)))
	s.Close()
	_, err = Open(options(fs))
	require.ErrorIs(t, err, disk.ErrNewer)
}

// bulk is an entry whose events, from a number, fill a table.
func bulk(first, count uint64) []stream.Output {
	var b stream.Builder
	for n := first; n < first+count; n++ {
		b.Add(n, lockstep.CallPosition{Entry: lockstep.Position(first), Index: 1}, 1, fmt.Appendf(make([]byte, tableBytes/count), "a %d", n))
	}
	return b.Finish(nil, "a")
}

func TestAPowerCutAtAnyStepOfALargeCommitLeavesAllOfItOrNothing(t *testing.T) {
	fs, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 0))
	var mu sync.Mutex
	var cuts []*vfs.MemFS
	var cutting atomic.Bool
	s := open(t, errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		if cutting.Load() && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			cuts = append(cuts, fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random}))
		}
		mu.Unlock()
		return nil
	})))
	require.NoError(t, publish(s, oneEvent(1)))
	require.NoError(t, s.Sync())
	cutting.Store(true)
	require.NoError(t, publish(s, bulk(2, 100)))
	require.NoError(t, s.Sync())
	require.EqualValues(t, 1, s.db.handle.Load().Metrics().Ingest.Count)
	s.Close()

	outcomes := map[uint64]bool{}
	for _, cut := range cuts {
		s := open(t, cut)
		durable, _ := s.records("a")
		outcomes[durable.Last] = true
		// A new build would cut other chunks.
		for n := durable.Last + 1; n <= 101; n++ {
			require.NoError(t, publish(s, oneEvent(n)))
		}
		require.NoError(t, s.Sync())
		for after := uint64(0); after < 101; {
			place := requireRead(t, s, "a", after)
			require.Greater(t, place.After, after)
			after = place.After
		}
		s.Close()
	}
	assert.Equal(t, map[uint64]bool{1: true, 101: true}, outcomes)
}

func TestALargeCommitIsReadBackFromARealDisk(t *testing.T) {
	o := options(vfs.Default)
	o.Dir = t.TempDir()
	s, err := Open(o)
	require.NoError(t, err)
	defer s.Close()
	for _, chunks := range [][]stream.Output{oneEvent(1), bulk(2, 100), bulk(102, 1)} {
		require.NoError(t, publish(s, chunks))
		require.NoError(t, s.Sync())
	}
	for after := range uint64(102) {
		require.Greater(t, requireRead(t, s, "a", after).After, after)
	}
}

func TestARewoundStoreTakesTheLaterEntriesAgain(t *testing.T) {
	h, fs := newHistory(rand.New(rand.NewPCG(1, 0)), 20), vfs.NewMem()
	s := open(t, fs)
	for _, chunks := range h.entries {
		require.NoError(t, publish(s, chunks))
	}
	whole := s.meta.Bytes
	s.Close()
	var rewinding atomic.Pointer[Store]
	s = open(t, errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if s := rewinding.Load(); s != nil && op.Kind == errorfs.OpFileSyncData {
			rewinding.Store(nil)
			if assert.Eventually(t, s.mu.TryLock, testkit.Patience, time.Millisecond, "a lock that is held across a sync stops simulated time") {
				s.mu.Unlock()
			}
		}
		return nil
	})))
	rewinding.Store(s)
	require.NoError(t, s.Rewind(12))
	require.Nil(t, rewinding.Load())
	s.Close()

	s = open(t, fs)
	defer s.Close()
	require.EqualValues(t, 12, s.Join(0, 0, nil))
	require.Equal(t, h.heads[12], s.Reconcile(h.heads[12]))
	for _, chunks := range h.entries[12:] {
		require.NoError(t, publish(s, chunks))
	}
	require.NoError(t, s.Sync())
	require.Equal(t, whole, s.meta.Bytes)
	for _, name := range names {
		requireRead(t, s, name, h.heads[12][name])
	}
}
