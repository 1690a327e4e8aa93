package engine

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/log"
)

// The quirk tests run one real engine on simulated time, and play its peers by hand. Where dragonboat does not panic,
// a test first shows what it does by itself, and then what the engine makes of that.

const (
	tick            = 10 * time.Millisecond
	heartbeat       = heartbeatTicks * tick
	electionTimeout = electionTicks * tick
)

var (
	testCluster = ids.Cluster{Name: "test", Incarnation: 7}
	joiner      = ids.Joiner(4, 77, false)
)

// trusting is a Guard that forbids nothing, and keeps what it is told.
type trusting struct {
	inDoubt, failAppends atomic.Bool
	ban                  atomic.Pointer[members.Ban]
	lastVote             atomic.Pointer[members.Vote]
	asked                atomic.Int64
}

func (*trusting) Begin(members.Raft) error             { return nil }
func (*trusting) MembershipChanged(members.Membership) {}
func (*trusting) Committed(members.Point)              {}
func (g *trusting) InDoubt() bool                      { return g.inDoubt.Load() }
func (g *trusting) AskedForPreVote(ids.Replica)        { g.asked.Add(1) }
func (*trusting) MayFollow(lockstep.Term) bool         { return true }
func (g *trusting) Ban(ban members.Ban)                { g.ban.Store(&ban) }

func (g *trusting) Appended(log.End) error {
	if g.failAppends.Load() {
		return errorfs.ErrInjected
	}
	return nil
}

func (g *trusting) CountVote(vote members.Vote) []members.Vote {
	g.lastVote.Store(&vote)
	return []members.Vote{vote}
}

// unheard is a failure that only keeps its error.
func unheard() *failure { return newFailure(func() {}, func(error) {}) }

// recorder is an Observer. If hold is set, Committed waits until that is closed. So does Reported for holdReports.
type recorder struct {
	hold             chan struct{}
	holdReports      chan struct{}
	installed, voted atomic.Uint64
	mu               sync.Mutex
	committed        []string
}

func (*recorder) LeaderChanged(lockstep.Term, lockstep.MemberID) {}
func (*recorder) Failed(error)                                   {}
func (o *recorder) Installed(image lockstep.Position)            { o.installed.Store(uint64(image)) }

func (o *recorder) Reported(_ ids.Replica, report confirm.Report) {
	if o.holdReports != nil {
		<-o.holdReports
	}
	o.voted.Store(uint64(report.Votes.Last))
}

func (o *recorder) Committed(entry []byte) {
	if o.hold != nil {
		<-o.hold
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.committed = slices.Compact(append(o.committed, string(entry)))
}

func (o *recorder) entries() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.committed)
}

// rig is an engine, its disk, and a bare transport for each of its peers.
type rig struct {
	*Engine
	t         *testing.T
	config    Config
	guard     *trusting
	observer  *recorder
	network   *testkit.Network
	roster    *members.Roster
	addresses map[lockstep.MemberID]string
	peers     map[ids.Replica]*transport.Transport
	// calls has the server of each transport.
	calls map[ids.Replica]*peer.Server
	// onDisk, if set, sees each operation on the disk, and may delay or fail it.
	onDisk atomic.Pointer[func(errorfs.Op) error]

	mu       sync.Mutex
	messages []pb.Message
}

func newRig(t *testing.T, self ids.Replica, founders ...lockstep.MemberID) *rig {
	r := &rig{
		t: t, guard: &trusting{}, observer: &recorder{}, network: testkit.NewMemoryNetwork(0), addresses: map[lockstep.MemberID]string{},
		roster: members.NewRoster(map[lockstep.MemberID]members.Address{1: {}, 2: {}, 3: {}}), peers: map[ids.Replica]*transport.Transport{},
		calls: map[ids.Replica]*peer.Server{},
	}
	t.Cleanup(r.network.Close)
	r.config = storageOn(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if see := r.onDisk.Load(); see != nil {
			return (*see)(op)
		}
		return nil
	})))
	r.config.Cluster, r.config.Replica, r.config.Founders, r.config.Guard, r.config.ElectionTimeout = testCluster, self, founders, r.guard, electionTimeout
	for _, replica := range []ids.Replica{1, 2, 3, joiner} {
		r.reserve(replica)
	}
	t.Cleanup(r.stop)
	return r
}

// reserve gives a replica a new address. A peer listens there at once.
func (r *rig) reserve(replica ids.Replica) {
	address, err := r.network.Reserve(replica.Member())
	require.NoError(r.t, err)
	r.addresses[replica.Member()] = address
	r.roster.SetAddress(replica.Member(), members.Address{Peer: address})
	if replica == r.config.Replica {
		return
	}
	peer := r.listen(replica)
	peer.Attach(transport.Raft{
		OnFrame: func(_ ids.Replica, frame transport.Frame) (func(), error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.messages = append(r.messages, frame.Messages...)
			return nil, nil
		},
	})
	peer.Serve()
	r.t.Cleanup(func() { assert.NoError(r.t, peer.Close()) })
	r.peers[replica] = peer
}

func (r *rig) listen(replica ids.Replica) *transport.Transport {
	host := r.network.Host(replica.Member())
	listener, err := host.Listen(r.addresses[replica.Member()])
	require.NoError(r.t, err)
	r.calls[replica] = new(peer.Server)
	return transport.New(transport.Config{
		Cluster: testCluster, Member: replica.Member(), Joined: replica, Roster: r.roster, Listener: listener, Dial: host.Dial,
		Calls: r.calls[replica], Logger: slog.New(slog.DiscardHandler),
	})
}

func (r *rig) tryStart() (err error) {
	r.config.Transport = r.listen(r.config.Replica)
	r.Engine, err = Start(r.config, r.observer)
	r.wait(2 * tick) // Raft takes its first step at a tick
	return err
}

// start does not call Serve, so the engine adds no heartbeats and no campaigns of its own.
func (r *rig) start() *rig {
	require.NoError(r.t, r.tryStart())
	return r
}

func (r *rig) stop() {
	if r.Engine != nil {
		assert.NoError(r.t, r.Close())
	}
	synctest.Wait()
	r.messages = nil
}

func (r *rig) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// receive gives the engine messages in one frame, as the transport would.
func (r *rig) receive(messages ...pb.Message) {
	r.messenger.receive(r.addressed(messages))
	synctest.Wait()
}

// receiveRaw gives them straight to dragonboat.
func (r *rig) receiveRaw(messages ...pb.Message) {
	r.messenger.deliver(batchOfAll(r.addressed(messages)))
	synctest.Wait()
}

func (r *rig) addressed(messages []pb.Message) []pb.Message {
	messages = slices.Clone(messages)
	for i := range messages {
		messages[i].To, messages[i].ShardID = uint64(r.config.Replica), shard
	}
	return messages
}

// sent returns the messages of one kind that a peer has had, and forgets them.
func (r *rig) sent(to ids.Replica, kind pb.MessageType) (found []pb.Message) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.messages = slices.DeleteFunc(r.messages, func(m pb.Message) bool {
		matches := m.To == uint64(to) && m.Type == kind
		if matches {
			found = append(found, m)
		}
		return matches
	})
	return found
}

// await lets time pass until a peer has had a message of some kind, and returns the latest.
func (r *rig) await(to ids.Replica, kind pb.MessageType) pb.Message {
	r.t.Helper()
	for range 3 * electionTicks {
		if found := r.sent(to, kind); len(found) > 0 {
			return found[len(found)-1]
		}
		r.wait(tick)
	}
	require.FailNow(r.t, "no message was sent", "to %d, of type %s", to, kind)
	return pb.Message{}
}

func (r *rig) term() uint64 { return uint64(r.config.Log.State().Term) }

func (r *rig) last() uint64 {
	synctest.Wait()
	_, last := r.config.Log.Range()
	return uint64(last)
}

// elect makes the engine the leader, with member 2's vote if it needs one.
func (r *rig) elect() *rig {
	if len(r.config.Founders) == 1 {
		r.wait(3 * electionTimeout)
	} else {
		r.receive(pb.Message{Type: pb.RequestPreVoteResp, From: 2, Term: r.await(2, pb.RequestPreVote).Term})
		r.receive(pb.Message{Type: pb.RequestVoteResp, From: 2, Term: r.await(2, pb.RequestVote).Term})
	}
	require.Equal(r.t, r.config.Replica, r.LeaderInTouch())
	return r
}

// lead also commits the new leader's empty entry.
func (r *rig) lead() *rig {
	r.elect().receive(r.ack(2, r.last()))
	return r
}

func (r *rig) ack(from ids.Replica, index uint64) pb.Message {
	return pb.Message{Type: pb.ReplicateResp, From: uint64(from), Term: r.term(), LogIndex: index}
}

// keepLead lets time pass while member 2 stays in touch.
func (r *rig) keepLead(d time.Duration) {
	for range d / tick {
		r.receive(r.ack(2, r.last()))
		r.wait(tick)
	}
}

// commit has the leader propose an entry, and member 2 ack it. It returns the entry's position.
func (r *rig) commit(entry string) lockstep.Position {
	r.Propose([]byte(entry))
	r.receive(r.ack(2, r.last()))
	return lockstep.Position(r.last())
}

// proposal is member 2's, as the leader of a term. It follows the last entry, and is committed.
func (r *rig) proposal(term uint64) pb.Message {
	last := r.last()
	previous, _ := r.config.Log.Header(lockstep.Position(last))
	return pb.Message{Type: pb.Replicate, From: 2, Term: term, LogIndex: last, LogTerm: uint64(previous.Term), Commit: last + 1, Entries: []pb.Entry{
		{Type: pb.EncodedEntry, Index: last + 1, Term: term, Key: 1, ClientID: 1, Cmd: []byte("\x00entry")},
	}}
}

// failDisk fails each operation of a kind on a path that has some text in it.
func (r *rig) failDisk(kind errorfs.OpKind, inPath string) {
	r.onDisk.Store(new(func(op errorfs.Op) error {
		if op.Kind == kind && strings.Contains(op.Path, inPath) {
			return errorfs.ErrInjected
		}
		return nil
	}))
}
