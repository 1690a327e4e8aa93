package engine

import (
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/roster"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/log"
)

type deaf struct{ Observer }

func (deaf) Failed(error) {}

// newDirectory is a freshly formatted member, with nothing but its roll and an empty log.
func newDirectory(t *testing.T, member ids.Member, founders []ids.Member) *Engine {
	fs, logger := vfs.NewMem(), slog.New(slog.DiscardHandler)
	s, err := store.Open(fs, "store", logger)
	require.NoError(t, err)
	options := log.Options{FS: fs, Dir: "log", SegmentBytes: 16 << 10}
	require.NoError(t, log.Create(options))
	entries, err := log.Open(options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(entries.Close(), s.Close())) })
	return restart(t, &Engine{config: Config{
		Transport: transport.Config{Member: member, Roster: roster.New(nil)}, Founders: founders, Directory: ids.Directory(rand.Uint64()), FS: fs, Store: s, Log: entries, Logger: logger,
	}})
}

func restart(t *testing.T, old *Engine) *Engine {
	e := &Engine{config: old.config, observer: deaf{}, transport: transport.New(old.config.Transport)}
	e.setMembership(foundedBy(e.config.Founders))
	require.NoError(t, e.roll.open(e))
	require.NoError(t, e.roll.begin(""))
	return e
}

// meet reports whether either end would let Raft use the connection. If cut, the answer never arrives.
func meet(from, to *Engine, cut bool) bool {
	near, far := net.Pipe()
	var dialler, acceptor error
	var both sync.WaitGroup
	both.Go(func() {
		defer far.Close()
		var answer io.Writer = far
		if cut {
			answer = io.Discard
		}
		acceptor = to.roll.vet(struct {
			io.Reader
			io.Writer
		}{far, answer}, from.replica(), false)
	})
	dialler = from.roll.vet(near, to.replica(), true)
	_ = near.Close()
	both.Wait()
	return dialler == nil || acceptor == nil
}

// Members meet, restart and are wiped at random. A wiped one is even started again whenever it has stopped.
func TestNoMemberTakesPartOnTwoDirectoriesAndNoneThatKeptItsOwnIsStopped(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random, refusals := rand.New(rand.NewPCG(seed, 0)), 0
	for range 60 {
		founders := []ids.Member{1, 2, 3, 4, 5}[:3+random.IntN(3)]
		// Of three, even two may be wiped.
		losable := map[int]int{3: 2, 4: 1, 5: 2}[len(founders)]
		var members []*Engine
		for _, id := range founders {
			members = append(members, newDirectory(t, id, founders))
		}
		tookPart := map[int]ids.Directory{}
		for range 150 {
			a, b := random.IntN(len(members)), random.IntN(len(members))
			switch {
			case a < losable && random.IntN(15) == 0:
				members[a] = newDirectory(t, founders[a], founders)
			case a == b:
				members[a] = restart(t, members[a])
			case meet(members[a], members[b], random.IntN(4) == 0):
				for _, i := range []int{a, b} {
					if before, ok := tookPart[i]; ok {
						require.Equal(t, before, members[i].config.Directory)
					}
					tookPart[i] = members[i].config.Directory
				}
			}
			for i, e := range members {
				if failure := e.failure.Load(); failure != nil {
					require.Less(t, i, losable, "%v", *failure)
					members[i] = restart(t, e)
					refusals++
				}
			}
		}
	}
	require.Positive(t, refusals)
}

func TestACopyIsKnownByItsRunsUntilItHasMadeTooManyAlone(t *testing.T) {
	founders := []ids.Member{1, 2}
	peer, original := newDirectory(t, 1, founders), newDirectory(t, 2, founders)
	backup := original.roll.cardFor(1)
	original = restart(t, original)
	meet(original, peer, false)
	require.True(t, meet(original, peer, false))
	known := peer.roll.cardFor(2).You

	for starts := range recentRuns + 1 {
		require.Equal(t, olderCopy, known.judge(backup), "after %d starts", starts)
		copy(backup.Tags[1:], backup.Tags[:])
		backup.Run, backup.Tags[0] = backup.Run+1, rand.Uint64()
		original = restart(t, original)
		require.Equal(t, genuine, known.judge(original.roll.cardFor(1)))
	}
}
