// Package transport carries Raft's messages and the calls of package peer between the members of one cluster.
//
// Each of Raft's connections goes one way, and also carries the sender's reports on its output. The engine sends through
// a Link, and not through dragonboat, which after one error stops sending to a peer for longer than an election takes.
package transport

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// Config describes one member's end.
type Config struct {
	Cluster ids.Cluster
	Member  lockstep.MemberID
	// Joined is the member's replica, unless it is a founder.
	Joined ids.Replica
	// Roster says who the peers are, and where each listens.
	Roster *members.Roster
	// Listener is nil for a member without peers. The transport closes it.
	Listener net.Listener
	Dial     func(ctx context.Context, address string) (net.Conn, error)
	// ElectionTimeout, if it is long, gives a peer longer to answer.
	ElectionTimeout time.Duration
	// Keys is nil without TLS. MaxUnauthenticated bounds the listener's strangers.
	Keys               *pki.Keys
	MaxUnauthenticated int
	// Calls answers the members' calls. Guests answers those of nodes that have not been vetted; see DialAsGuest.
	Calls, Guests *peer.Server
	// Vet, if set, has each connection to itself once the greeting has passed, and may refuse it.
	Vet    func(conn io.ReadWriter, peer ids.Replica, dialled bool) error
	Logger *slog.Logger
}

// Replica is this end's id in Raft.
func (c *Config) Replica() ids.Replica { return cmp.Or(c.Joined, ids.Replica(c.Member)) }

// Transport is dragonboat's raftio.ITransport.
type Transport struct {
	config Config
	raft   Raft

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	inbound atomic.Int64
	// peers counts the connections of any kind that each replica has made.
	peersMu sync.Mutex
	peers   map[ids.Replica]int
	hangUps *hangUps
	// linksMu also keeps a link's goroutine from starting during Close.
	linksMu sync.Mutex
	links   map[ids.Replica]*Link
	gate    *accept.Gate
	// complaints is for refusals, in both directions: a peer tries again many times a second.
	complaints accept.ThrottledLog
}

// New returns a transport that accepts nothing until Serve.
func New(c Config) *Transport {
	t := &Transport{
		config: c, peers: map[ids.Replica]int{}, links: map[ids.Replica]*Link{}, hangUps: newHangUps(),
		gate: accept.NewGate(c.MaxUnauthenticated, []byte{byte(busy)}),
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// Target is the address by which dragonboat knows a replica. It is the id alone, so that the member's
// real address may change without Raft noticing.
func Target(r ids.Replica) string { return strconv.FormatUint(uint64(r), 10) }

// Raft is the end of the transport at which the engine stands.
type Raft struct {
	// OnFrame must not wait, and keeps nothing of the frame but its entries. An error closes the connection. It may return
	// work, which the connection's reader then does. If that takes long, another goroutine goes on reading.
	OnFrame func(from ids.Replica, frame Frame) (work func(), err error)
}

// Attach must come before Serve, and before any message is sent.
func (t *Transport) Attach(raft Raft) { t.raft = raft }

// Validate reports whether dragonboat's name for a replica is a Target.
func (t *Transport) Validate(target string) bool {
	_, err := strconv.ParseUint(target, 10, 64)
	return err == nil
}

// Name implements raftio.ITransport.
func (t *Transport) Name() string { return "lockstep" }

// Start implements raftio.ITransport. Dragonboat calls it before the node can take messages; see Serve.
func (t *Transport) Start() error { return nil }

// Serve starts to accept peers.
func (t *Transport) Serve() {
	if t.config.Listener != nil {
		t.running.Go(t.accept)
	}
}

// Inbound is the number of Raft's connections from peers.
func (t *Transport) Inbound() int { return int(t.inbound.Load()) }

// IsConnected reports whether a replica has a connection to this one.
func (t *Transport) IsConnected(peer ids.Replica) bool {
	t.peersMu.Lock()
	defer t.peersMu.Unlock()
	return t.peers[peer] > 0
}

func (t *Transport) countConnection(peer ids.Replica, by int) {
	t.peersMu.Lock()
	defer t.peersMu.Unlock()
	t.peers[peer] += by
	if t.peers[peer] == 0 {
		delete(t.peers, peer)
	}
}

// Cut ends all traffic, for good: nothing that is sent after it returns leaves the node.
func (t *Transport) Cut() { t.cancel() }

// Close cuts the traffic and waits for the transport's goroutines. It may be called twice.
func (t *Transport) Close() error {
	t.linksMu.Lock()
	t.Cut()
	t.linksMu.Unlock()
	if t.config.Listener != nil {
		_ = t.config.Listener.Close()
	}
	t.running.Wait()
	return nil
}
