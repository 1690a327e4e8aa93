package members

import (
	"cmp"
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

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/log"
)

// fakeRaft has the founders for its members, and never a leader.
type fakeRaft struct {
	Raft
	membership Membership
	failure    error
}

func (r *fakeRaft) Membership() (Membership, <-chan struct{}) { return r.membership, nil }
func (*fakeRaft) HoldsChange(lockstep.Position) bool          { return false }
func (r *fakeRaft) MembershipAtLogEnd() (Membership, error) {
	m, _ := r.Membership()
	return m, nil
}
func (*fakeRaft) LeaderInTouch() ids.Replica { return 0 }
func (r *fakeRaft) Fail(err error)           { r.failure = cmp.Or(r.failure, err) }
func (r *fakeRaft) Err() error               { return r.failure }

type noNetwork struct{ Network }

func (noNetwork) Cut()                         {}
func (noNetwork) IsConnected(ids.Replica) bool { return false }

// formatted is a new directory, with an empty log.
func formatted(t *testing.T, member lockstep.MemberID, founders []lockstep.MemberID) Config {
	fs, logger := vfs.NewMem(), slog.New(slog.DiscardHandler)
	s, err := store.Open(fs, "store", logger)
	require.NoError(t, err)
	options := log.Options{FS: fs, Dir: "log", SegmentBytes: 16 << 10}
	require.NoError(t, log.Create(options))
	entries, err := log.Open(options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(entries.Close(), s.Close())) })
	return Config{
		Identity: Identity{Replica: ids.Replica(member), Directory: ids.Directory(rand.Uint64()), Founders: founders},
		Roster:   NewRoster(nil), Network: noNetwork{}, Listens: true, Guests: new(peer.Server),
		FS: fs, AcksFile: "acks", Boot: 1, Store: s, Log: entries, Logger: logger,
	}
}

func start(t *testing.T, c Config) *Members {
	m, err := Open(c)
	require.NoError(t, err)
	require.NoError(t, m.Begin(&fakeRaft{membership: FoundedBy(c.Founders)}))
	return m
}

func newDirectory(t *testing.T, member lockstep.MemberID, founders []lockstep.MemberID) *Members {
	return start(t, formatted(t, member, founders))
}

func restart(t *testing.T, old *Members) *Members {
	require.NoError(t, old.Close())
	return start(t, old.config)
}

// meet reports whether either end would let Raft use the connection. If cut, the answer never arrives.
func meet(from, to *Members, cut bool) bool {
	near, far := net.Pipe()
	var dialler, acceptor error
	var both sync.WaitGroup
	both.Go(func() {
		defer far.Close()
		var answer io.Writer = far
		if cut {
			answer = io.Discard
		}
		acceptor = to.Vet(struct {
			io.Reader
			io.Writer
		}{far, answer}, from.config.Replica, false)
	})
	dialler = from.Vet(near, to.config.Replica, true)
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
		founders := []lockstep.MemberID{1, 2, 3, 4, 5}[:3+random.IntN(3)]
		// Of three, even two may be wiped.
		losable := map[int]int{3: 2, 4: 1, 5: 2}[len(founders)]
		var members []*Members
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
				if failure := e.raft.Err(); failure != nil {
					require.Less(t, i, losable, "%v", failure)
					members[i] = restart(t, e)
					refusals++
				}
			}
		}
	}
	require.Positive(t, refusals)
}

func TestACopyIsKnownByItsRunsUntilItHasMadeTooManyAlone(t *testing.T) {
	founders := []lockstep.MemberID{1, 2}
	other, original := newDirectory(t, 1, founders), newDirectory(t, 2, founders)
	backup := original.handshakeFor(1)
	original = restart(t, original)
	meet(original, other, false)
	require.True(t, meet(original, other, false))
	known := other.handshakeFor(2).You

	for starts := range recentRuns + 1 {
		require.Equal(t, olderCopy, known.judge(backup), "after %d starts", starts)
		copy(backup.Tags[1:], backup.Tags[:])
		backup.Run, backup.Tags[0] = backup.Run+1, rand.Uint64()
		original = restart(t, original)
		require.Equal(t, genuine, known.judge(original.handshakeFor(1)))
	}
}

func TestALateHandshakeOfAnEarlierRunIsRefusedWithoutAWarning(t *testing.T) {
	founders := []lockstep.MemberID{1, 2}
	other, original := newDirectory(t, 1, founders), newDirectory(t, 2, founders)
	meet(original, other, false)
	require.True(t, meet(original, other, false))
	late, beforeRestart := original.handshakeFor(1), other.handshakeFor(2)
	require.True(t, meet(restart(t, original), other, false))
	copied := late
	copied.Run, copied.Tags[0] = late.Run+1, rand.Uint64()

	for name, c := range map[string]struct {
		meeting Meeting
		warns   bool
	}{
		"it had dialled":                 {Meeting{Mine: other.handshakeFor(2), Theirs: late}, false},
		"it had answered":                {Meeting{Mine: beforeRestart, Theirs: late, Dialled: true}, false},
		"it answers after the later run": {Meeting{Mine: other.handshakeFor(2), Theirs: late, Dialled: true}, true},
		"a copy has been started":        {Meeting{Mine: other.handshakeFor(2), Theirs: copied}, true},
	} {
		rules, m := NewRegistry(other.config.Identity, other.registry.record()), &c.meeting
		m.Peer, m.Membership = 2, FoundedBy(founders)
		require.NoError(t, rules.Hear(m).Refusal, name)
		d := rules.Decide(m)
		require.ErrorIs(t, d.Refusal, errDataLost, name)
		require.Equal(t, c.warns, d.Warn, name)
	}
}
