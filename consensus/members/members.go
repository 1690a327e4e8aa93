package members

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/log"
)

// Raft is what Members asks of the engine.
type Raft interface {
	// Membership also returns a channel that is closed at the next change.
	Membership() (Membership, <-chan struct{})
	// HoldsChange reports whether the log has a change of members at a position, committed or not.
	HoldsChange(lockstep.Position) bool
	MembershipAtLogEnd() (Membership, error)
	// LeaderInTouch is 0 unless this node leads, or has just heard from a leader.
	LeaderInTouch() ids.Replica
	// ReadPosition succeeds once this node has all that was committed before the call.
	ReadPosition(ctx context.Context, timeout time.Duration) (lockstep.Position, error)
	// RaiseTerm returns once the stored term is at least that high.
	RaiseTerm(ctx context.Context, term lockstep.Term) error
	// Fail stops the node, and Err is the first error that it was given.
	Fail(error)
	Err() error
}

// Network is what Members asks of the transport.
type Network interface {
	// Dial is a peer.Dialer. It exchanges handshakes, through Members.Vet.
	Dial(ctx context.Context, to lockstep.MemberID) (net.Conn, error)
	// DialAsGuest exchanges no handshakes, and reaches only the server of inquiries.
	DialAsGuest(address string) peer.Dialer
	// IsConnected reports whether a replica has a connection to this one.
	IsConnected(ids.Replica) bool
	// Cut ends all traffic, for good.
	Cut()
}

// Config is what Members is made of.
type Config struct {
	Identity
	Cluster ids.Cluster
	Roster  *Roster
	Network Network
	// Listens says that the node has a peer address.
	Listens bool
	// Calls is the server of the members' calls, and Guests that of the nodes which have shown no handshake.
	Calls, Guests *peer.Server
	// Quarantine is passed on to joiners.
	Quarantine []lockstep.Poison
	// History, if set, gives that of a Standing.
	History         func() lockstep.Incarnation
	ElectionTimeout time.Duration
	Log             *log.Log
	Store           *store.Store
	// AcksFile, on FS, keeps the AcksNote. Boot names this run of the kernel.
	FS       vfs.FS
	AcksFile string
	Boot     uint64
	Logger   *slog.Logger
}

// Members applies the package's rules to a running node. The engine calls Begin before anything else is called.
type Members struct {
	config   Config
	raft     Raft
	registry *storedRegistry
	acks     *acksFile
	claims   claims
	removals removals

	// inDoubt mirrors the record, for the paths of Raft's messages.
	inDoubt     atomic.Bool
	electionsMu sync.Mutex
	elections   Elections
}

// Open reads the member's record, and refuses a directory that has been banned. It writes nothing.
func Open(c Config) (*Members, error) {
	registry, err := openRegistry(c.Store, c.Identity)
	if err != nil {
		return nil, err
	}
	m := &Members{config: c, registry: registry}
	m.removals.stored, err = StoredRemovals(c.Store)
	if err != nil {
		return nil, err
	}
	inquiryCall.Handle(c.Guests, m.answerInquiry)
	return m, nil
}

// Begin starts a run, unless that could come to nothing. Raft knows its membership by now, and has written nothing to the log.
func (m *Members) Begin(raft Raft) error {
	m.raft, m.registry.raft = raft, raft
	c, membership := m.config, m.membership()
	switch {
	case membership.Removed[c.Replica]:
		return m.removed("its log shows")
	case len(membership.Votes) > 1 && !c.Listens:
		return fmt.Errorf("%s belongs to a cluster of members %v, and the config gives this one no peer_address; correct the config",
			c.Path, c.Roster.Members())
	}
	last := m.registry.record()
	found := Found{Boot: c.Boot, Run: last.Run, End: c.Log.End()}
	if err := readAcksFile(c.FS, c.AcksFile, &found); err != nil {
		return err
	}
	reason, lost := found.JudgeStart(last, membership.IsOnlyVoter(c.Replica))
	if lost {
		_, segment := c.Log.Files()
		return disk.Lostf("%s ends before the last write that this member acknowledged; the file is damaged, cut short or an older copy", segment)
	}
	// Any doubt is stored before the note that has shown it is replaced.
	err := m.registry.decide(func(rules *Registry) Decision { return Decision{Store: new(rules.Begin(rand.Uint64(), reason))} }).Refusal
	if err != nil {
		return err
	}
	if reason != "" && !safeguard.Removed(safeguard.Doubt) {
		m.inDoubt.Store(true)
		c.Logger.Info("this member is in doubt until it has caught up with a leader", "since", string(reason))
	}
	record := m.registry.record()
	m.acks, err = createAcksFile(c.FS, c.AcksFile, AcksNote{Boot: c.Boot, Run: record.Run, Tag: record.Tags[0], End: c.Log.End()})
	return err
}

// Run introduces this member to its peers, watches its standing and ends its doubt, until the context ends.
func (m *Members) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { m.remindUnconfirmed(ctx) })
	running.Go(func() { peer.ForEach(ctx, m.Peers, m.introduce) })
	running.Go(func() { m.watchStanding(ctx) })
	running.Go(func() { m.resolveDoubt(ctx) })
	running.Wait()
}

// Close notes whether the run has ended in good order. Raft must have stopped.
func (m *Members) Close() error {
	if m.acks == nil {
		return nil
	}
	return m.acks.close(m.raft.Err() == nil)
}

// Peers is a peer.List: the replicas of the other members, without invitations.
func (m *Members) Peers() ([]ids.Replica, <-chan struct{}) {
	membership, changed := m.raft.Membership()
	return membership.Others(m.config.Replica.Member()), changed
}

func (m *Members) membership() Membership {
	membership, _ := m.raft.Membership()
	return membership
}

// MembershipChanged updates the roster. It may be called before Begin, and does not call Raft.
func (m *Members) MembershipChanged(membership Membership) {
	m.config.Roster.SetMembership(membership.byMember(m.config.Replica))
}

// Appended notes the end of the log after a write, which must not be acked before it returns.
func (m *Members) Appended(end log.End) error { return m.acks.write(end) }

// Committed adds an entry to the history.
func (m *Members) Committed(entry Point) { m.registry.addHistory(entry) }

// IsOverruled reports whether this member's history has another entry at a position than one of that term.
func (m *Members) IsOverruled(term lockstep.Term, position lockstep.Position) bool {
	history := m.registry.knownHistory()
	_, overruled := history.Overrules(Point{Term: term, Position: position})
	return overruled
}

// Ban stops this member for good.
func (m *Members) Ban(ban Ban) {
	m.config.Network.Cut()
	_ = m.registry.update(func(record *Record) { *record = record.WithBan(ban) }) // an error has failed the node
	m.raft.Fail(ban.Err(m.config.Path))
}
