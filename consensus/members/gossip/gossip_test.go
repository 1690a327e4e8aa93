package gossip

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

var testCluster = ids.Cluster{Name: "equities", Incarnation: 7}

type memoryStore struct {
	values map[string][]byte
	writes int
}

func (s *memoryStore) Get(key string, value any) (bool, error) {
	if s.values[key] == nil {
		return false, nil
	}
	return true, json.Unmarshal(s.values[key], value)
}

func (s *memoryStore) Put(key string, value any) (err error) {
	s.values[key], err = json.Marshal(value)
	s.writes++
	return err
}

// world is three keepers on pipes and a fake clock. A member at place "a" listens on a:1 and a:2, and every
// config lists member N at place "homeN".
type world struct {
	t      *testing.T
	stores map[lockstep.MemberID]*memoryStore

	mu      sync.Mutex
	running map[lockstep.MemberID]*member
	// strangers are refused, as the transport refuses a directory that has been replaced.
	strangers map[*member]bool
	tunnels   map[string]string
	term      lockstep.Term
	leader    lockstep.MemberID
}

type member struct {
	*Keeper
	world  *world
	server peer.Server
	ctx    context.Context
	stop   func()
	adjust func(*Condition)
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, stores: map[lockstep.MemberID]*memoryStore{}, running: map[lockstep.MemberID]*member{}, strangers: map[*member]bool{}}
		for id := range lockstep.MemberID(3) {
			w.start(id+1, fmt.Sprint("home", id+1))
		}
		w.elect(1)
		test(w)
	})
}

func (w *world) start(id lockstep.MemberID, place string, changes ...func(*Config)) *member {
	addresses, listed := map[lockstep.MemberID]members.Address{}, map[lockstep.MemberID]string{}
	for i := lockstep.MemberID(1); i <= 3; i++ {
		addresses[i] = members.Address{Client: fmt.Sprintf("home%d:1", i), Peer: fmt.Sprintf("home%d:2", i)}
		listed[i] = addresses[i].Peer
	}
	if w.stores[id] == nil {
		w.stores[id] = &memoryStore{values: map[string][]byte{}}
	}
	config := Config{
		Cluster: testCluster, Self: wire.Announcement{ID: id, Client: place + ":1", Peer: place + ":2"},
		Roster: members.NewRoster(addresses), Listed: listed, Store: w.stores[id], Logger: slog.New(slog.DiscardHandler),
	}
	for _, change := range changes {
		change(&config)
	}
	keeper, err := New(config)
	require.NoError(w.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	m, done := &member{Keeper: keeper, world: w, ctx: ctx}, make(chan struct{})
	keeper.Register(&m.server)
	m.stop = func() { cancel(); <-done }
	w.t.Cleanup(m.stop)
	w.locked(func() { w.running[id] = m })
	go func() {
		defer close(done)
		keeper.Run(ctx, m.Condition, m.dialAt)
	}()
	return m
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) stop(members ...lockstep.MemberID) {
	for _, id := range members {
		w.running[id].stop()
		w.locked(func() { delete(w.running, id) })
	}
}

func (w *world) move(id lockstep.MemberID, place string, changes ...func(*Config)) {
	w.stop(id)
	w.start(id, place, changes...)
	w.settle()
}

func (w *world) elect(leader lockstep.MemberID) {
	w.locked(func() { w.term, w.leader = w.term+1, leader })
	w.settle()
}

func (w *world) settle() {
	time.Sleep(2 * reportLife)
	synctest.Wait()
}

func (w *world) adjust(id lockstep.MemberID, adjust func(*Condition)) {
	w.locked(func() { w.running[id].adjust = adjust })
	w.settle()
}

func (m *member) Condition() (c Condition) {
	w := m.world
	w.locked(func() {
		c = Condition{Term: w.term, Leader: w.leader, Ready: w.leader != 0, Serving: true}
		if m.adjust != nil {
			m.adjust(&c)
		}
	})
	return c
}

func (m *member) dialAt(address string) peer.Dialer {
	return func(_ context.Context, with lockstep.MemberID) (net.Conn, error) { return m.dial(with, address) }
}

func (m *member) dial(with lockstep.MemberID, address string) (net.Conn, error) {
	var other *member
	w := m.world
	w.locked(func() {
		if o := w.running[with]; o != nil && !w.strangers[m] && o.config.Self.Peer == cmp.Or(w.tunnels[address], address) {
			other = o
		}
	})
	if other == nil {
		return nil, errors.New("refused")
	}
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		defer context.AfterFunc(other.ctx, func() { _ = far.Close() })()
		_ = other.server.Serve(other.ctx, far, ids.Replica(m.self))
	}()
	return near, nil
}

// view is the one that all running members must have.
func (w *world) view() (view lockstep.View) {
	w.t.Helper()
	view, _ = w.running[w.leader].View()
	for id, m := range w.running {
		got, _ := m.View()
		require.Equal(w.t, view, got, "the view of member %d", id)
	}
	return view
}

func (w *world) requireAt(id lockstep.MemberID, place string) {
	w.t.Helper()
	for other, m := range w.running {
		require.Equal(w.t, members.Address{Client: place + ":1", Peer: place + ":2"}, m.config.Roster.Address(id), "in the roster of member %d", other)
	}
}

func (w *world) replicas(from lockstep.MemberID, request wire.ServerRequest) (order []lockstep.MemberID) {
	for _, r := range w.running[from].Replicas(request) {
		order = append(order, r.ID)
	}
	return order
}

func TestOnlyAChangeOfLeaderMembersOrPlacesMakesANewView(t *testing.T) {
	inWorld(t, func(w *world) {
		last := w.view()
		_, replaced := w.running[3].View()
		writes := w.stores[3].writes
		w.adjust(2, func(c *Condition) { c.Load, c.Serving = 50, false })
		w.move(2, "home2")
		require.Equal(w.t, last, w.view())
		require.Equal(w.t, writes, w.stores[3].writes)
		select {
		case <-replaced:
			require.Fail(w.t, "a new view was signalled")
		default:
		}
		for _, change := range []func(){
			func() { w.move(2, "away") },
			func() { w.move(2, "away", func(c *Config) { c.Self.Zone = "b" }) },
			func() {
				w.running[1].config.Roster.SetMembership(map[lockstep.MemberID]bool{1: true, 2: true, 3: false})
			},
			func() { w.elect(3) },
		} {
			_, replaced := w.running[3].View()
			change()
			w.settle()
			<-replaced
			require.Greater(w.t, w.view().Version, last.Version)
			last = w.view()
		}
		assert.Equal(w.t, lockstep.ViewMember{ID: 2, Address: "away:1", Voter: true, Labels: lockstep.Labels{Zone: "b"}}, last.Member(2))
	})
}

func TestADeposedLeaderNeverOutnumbersItsSuccessor(t *testing.T) {
	inWorld(t, func(w *world) {
		w.adjust(1, func(c *Condition) { c.Term, c.Leader = 1, 1 })
		w.elect(2)
		for i := range 5 {
			w.move(3, fmt.Sprint("place", i))
		}
		assert.Equal(w.t, lockstep.MemberID(2), w.view().Leader)
	})
}

func TestAMemberThatWasDownNeitherUndoesAMoveNorMissesIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.move(2, "first")
		w.stop(3)
		w.move(2, "second")
		w.stop(2)
		w.start(3, "home3")
		w.settle()
		w.requireAt(2, "second")
	})
}

func TestARestartedMemberHasTheViewFromItsDiskUnlessThatIsOfAnotherIncarnation(t *testing.T) {
	inWorld(t, func(w *world) {
		w.move(2, "away")
		before := w.view()
		w.stop(1, 2, 3)
		w.elect(0)
		stored, _ := w.start(3, "home3").View()
		assert.Equal(w.t, before, stored)
		w.requireAt(2, "away")

		w.stop(3)
		guess, _ := w.start(3, "home3", func(c *Config) { c.Cluster.Incarnation++ }).View()
		assert.Zero(w.t, guess.Version)
		w.requireAt(2, "home2")
	})
}

func TestMembersThatAllMovedAtOnceMeetByOneHint(t *testing.T) {
	for name, hint := range map[string]func(*world){
		"from a seed": func(w *world) {
			for _, id := range []lockstep.MemberID{2, 3} {
				w.running[id].Suggest(1, w.running[1].Places())
			}
		},
		"from a config": func(w *world) {
			w.move(1, "new1", func(c *Config) { c.Listed = map[lockstep.MemberID]string{2: "new2:2", 3: "new3:2"} })
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.stop(1, 2, 3)
				for id := range lockstep.MemberID(3) {
					w.start(id+1, fmt.Sprint("new", id+1))
				}
				w.settle()
				require.False(w.t, w.running[2].InTouch())
				hint(w)
				w.settle()
				for id, m := range w.running {
					w.requireAt(id, fmt.Sprint("new", id))
					assert.True(w.t, m.InTouch())
				}
			})
		})
	}
}

func TestAHintThatNoMemberConfirmsChangesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		before := w.view()
		w.stop(3)
		w.running[1].Suggest(3, []wire.Announcement{{ID: 3, Generation: 99, Client: "wrong:1", Peer: "wrong:2"}, {ID: 8, Generation: 1, Peer: "wrong:3"}})
		w.settle()
		w.requireAt(3, "home3")
		assert.Equal(w.t, before, w.view())
		assert.Len(w.t, w.running[1].Places(), 3)
	})
}

func TestRaftTakesTheConfigsWayToAMemberWhoseOwnAddressCannotBeReached(t *testing.T) {
	inWorld(t, func(w *world) {
		w.locked(func() { w.tunnels = map[string]string{"home2:2": "inside:2", "inside:2": "nowhere"} })
		w.move(2, "inside", func(c *Config) { c.Self.Client = "public:1" })
		assert.Equal(w.t, members.Address{Client: "public:1", Peer: "home2:2"}, w.running[1].config.Roster.Address(2))
	})
}

func TestAReplacementOutbidsItsPredecessorEvenIfThatStillRuns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.move(3, "first")
		w.move(3, "second")
		w.locked(func() { w.strangers[w.running[3]] = true })
		delete(w.stores, 3)
		w.start(3, "fresh")
		w.settle()
		w.requireAt(3, "fresh")
		settled := w.view()
		w.settle()
		assert.Equal(w.t, settled, w.view())
		assert.Equal(w.t, "fresh:1", settled.Member(3).Address)
	})
}

func TestReplicasAreCaughtUpWithinTheWishAndLeastLoadedFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		w.move(2, "home2", func(c *Config) { c.Self.Labels = lockstep.Labels{Zone: "a", Groups: []string{"risk", "feed"}} })
		w.move(3, "home3", func(c *Config) { c.Self.Labels = lockstep.Labels{Zone: "b", Groups: []string{"feed"}} })
		w.adjust(2, func(c *Condition) { c.Load = 2 })
		assert.Equal(w.t, []lockstep.MemberID{3, 1, 2}, w.replicas(2, wire.ServerRequest{}))
		assert.Equal(w.t, []lockstep.MemberID{3, 2}, w.replicas(1, wire.ServerRequest{Group: "feed"}))
		assert.Equal(w.t, []lockstep.MemberID{2}, w.replicas(1, wire.ServerRequest{Group: "feed", Zone: "a"}))
		assert.Empty(w.t, w.replicas(1, wire.ServerRequest{Group: "risk", Zone: "b"}))

		sent := map[lockstep.MemberID]int{}
		for range 10 {
			sent[w.replicas(1, wire.ServerRequest{Group: "feed", Reader: true})[0]]++
		}
		assert.Equal(w.t, map[lockstep.MemberID]int{2: 4, 3: 6}, sent)

		for _, unfit := range []func(*Condition){
			func(c *Condition) { c.Ready = false },
			func(c *Condition) { c.Serving = false },
		} {
			w.adjust(3, unfit)
			assert.Equal(w.t, []lockstep.MemberID{1, 2}, w.replicas(1, wire.ServerRequest{}))
		}
		w.stop(1)
		w.settle()
		assert.Empty(w.t, w.replicas(2, wire.ServerRequest{}), "a follower of a leader that has gone")
		assert.Zero(w.t, w.running[2].Leader())
	})
}

// Whatever moves, failovers and outages have been, two views of one version are the same, none goes back, and all
// end at the truth.
func TestViewsConvergeAndNeverDisagree(t *testing.T) {
	for seed := range uint64(4) {
		inWorld(t, func(w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			places, seen, latest := map[lockstep.MemberID]string{1: "home1", 2: "home2", 3: "home3"}, map[uint64]lockstep.View{}, map[lockstep.MemberID]uint64{}
			for step := range 30 {
				id := lockstep.MemberID(1 + random.IntN(3))
				w.stop(id)
				if random.IntN(2) == 0 {
					places[id] = fmt.Sprint("place", step)
				}
				if id == w.leader || random.IntN(4) == 0 {
					w.locked(func() { w.term, w.leader = w.term+1, lockstep.MemberID(1+random.IntN(3)) })
				}
				w.start(id, places[id])
				time.Sleep(time.Duration(1+random.IntN(200)) * time.Millisecond)
				for id, m := range w.running {
					view, _ := m.View()
					if other, found := seen[view.Version]; found {
						require.Equal(w.t, other, view, "seed %d", seed)
					}
					require.GreaterOrEqual(w.t, view.Version, latest[id], "seed %d", seed)
					seen[view.Version], latest[id] = view, view.Version
				}
			}
			w.settle()
			for id, place := range places {
				w.requireAt(id, place)
				require.Equal(w.t, place+":1", w.view().Member(id).Address, "seed %d", seed)
			}
		})
	}
}

func TestABadNoteIsRefusedWhole(t *testing.T) {
	inWorld(t, func(w *world) {
		before := w.view()
		for name, spoil := range map[string]func(*note){
			"another cluster":     func(n *note) { n.Known.View.Cluster = "bonds" },
			"another incarnation": func(n *note) { n.Known.View.Incarnation++ },
			"no port":             func(n *note) { n.Known.Announcements[0].Peer = "wrong" },
			"a control character": func(n *note) { n.Known.Announcements[0].Client = "wrong\x1b[2J:1" },
			"a bad zone":          func(n *note) { n.Known.Announcements[0].Zone = "a\nb" },
			"too many members":    func(n *note) { n.Known.View.Members = make([]lockstep.ViewMember, wire.MaxViewMembers+1) },
		} {
			n := note{Known: knowledge{View: before, Announcements: []wire.Announcement{{ID: 2, Generation: 99, Client: "wrong:1"}}}}
			n.Known.View.Version++
			spoil(&n)
			assert.ErrorIs(w.t, w.running[1].hear(2, n, nil), wire.ErrMalformed, name)
		}
		assert.ErrorIs(w.t, w.running[1].hear(1, note{Known: knowledge{View: before}}, nil), wire.ErrMalformed, "its own id")
		w.requireAt(2, "home2")
		assert.Equal(w.t, before, w.view())
	})
}
