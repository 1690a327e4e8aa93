package engine

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
)

// An error from the transport would open dragonboat's circuit breaker for 250 ms at least.
func TestAPeerIsReachedAsSoonAsItIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		for range 5 {
			r.roster.SetAddress(3, members.Address{Peer: "nowhere"})
			r.keepLead(2 * heartbeat)
			r.sent(3, pb.Heartbeat)
			r.roster.SetAddress(3, members.Address{Peer: r.addresses[3]})
			r.keepLead(2 * heartbeat)
			require.NotEmpty(t, r.sent(3, pb.Heartbeat))
		}
	})
}

// Dragonboat stores each member's address, and panics if a member turns up at another.
func TestRaftNeverLearnsAnAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start().lead()
		r.stop()
		r.reserve(1)
		r.reserve(2)
		r.start().lead()
		r.commit("after the move")
		assert.Equal(t, []string{"after the move"}, r.observer.entries())
	})
}

// warnings gets a value for each line logged.
type warnings chan string

func (w warnings) Write(line []byte) (int, error) {
	w <- string(line)
	return len(line), nil
}

// Most of these, if they reached dragonboat, would panic the process or stop the node.
func TestAWellFormedFrameThatNoMemberWouldSendOnlyCostsItsConnection(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c, o, refused := storageInMemory(t), newOnlooker(), make(warnings, 100)
	roster := members.NewRoster(map[lockstep.MemberID]members.Address{1: {Peer: listener.Addr().String()}, 2: {Peer: "nowhere"}})
	c.Transport = transport.New(transport.Config{
		Member: 1, Roster: roster, Listener: listener,
		Dial:   func(context.Context, string) (net.Conn, error) { return nil, net.ErrClosed },
		Logger: slog.New(slog.NewTextHandler(refused, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	e, err := Start(c, o)
	require.NoError(t, err)
	defer func() { assert.NoError(t, e.Close()) }()
	e.Serve()
	peerConfig := transport.Config{
		Member: 2, Roster: roster, Logger: c.Logger,
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
	}

	send := func(change func(*pb.Message, *pb.Entry)) {
		m := pb.Message{Type: pb.Replicate, From: 2, To: 1, ShardID: shard, Term: 2, LogIndex: 2, LogTerm: 1, Commit: 3, Entries: []pb.Entry{
			{Index: 3, Term: 2, Type: pb.EncodedEntry, Key: 1, ClientID: 1, Cmd: []byte("\x00entry")},
		}}
		change(&m, &m.Entries[0])
		// Each has a connection of its own.
		conn := transport.New(peerConfig)
		t.Cleanup(func() { assert.NoError(t, conn.Close()) })
		conn.Link(1).Add(&m)
		conn.Link(1).Flush()
	}
	requireRefusal := func(name string) {
		select {
		case line := <-refused:
			require.Contains(t, line, "bad frame", name)
		case err := <-o.failures:
			t.Fatalf("%s stopped the node: %v", name, err)
		case <-time.After(time.Minute):
			t.Fatalf("%s was not refused", name)
		}
	}
	for name, change := range map[string]func(*pb.Message, *pb.Entry){
		"an unknown type":        func(m *pb.Message, _ *pb.Entry) { m.Type, m.Entries = 99, nil },
		"a local type":           func(m *pb.Message, _ *pb.Entry) { m.Type, m.Entries = pb.Election, nil },
		"a snapshot of no term":  func(m *pb.Message, _ *pb.Entry) { m.Type, m.LogTerm, m.Entries = pb.InstallSnapshot, 0, nil },
		"another group":          func(m *pb.Message, _ *pb.Entry) { m.ShardID++ },
		"another sender":         func(m *pb.Message, _ *pb.Entry) { m.From = 1 },
		"no receiver":            func(m *pb.Message, _ *pb.Entry) { m.To = 0 },
		"no term":                func(m *pb.Message, _ *pb.Entry) { m.Type, m.Term, m.Entries = pb.RequestPreVote, 0, nil },
		"a proposal with a term": func(m *pb.Message, _ *pb.Entry) { m.Type = pb.Propose },
		"a transfer to nobody":   func(m *pb.Message, _ *pb.Entry) { m.Type, m.Term, m.Entries = pb.LeaderTransfer, 0, nil },
		"a gap":                  func(_ *pb.Message, e *pb.Entry) { e.Index = 9 },
		"an entry of no term":    func(_ *pb.Message, e *pb.Entry) { e.Term = 0 },
		"an unknown entry":       func(_ *pb.Message, e *pb.Entry) { e.Type = 9 },
		"an unknown encoding":    func(_ *pb.Message, e *pb.Entry) { e.Cmd[0] = 0xF0 },
		"an empty command":       func(_ *pb.Message, e *pb.Entry) { e.Cmd = nil },
		"an entry of no client":  func(_ *pb.Message, e *pb.Entry) { e.ClientID = 0 },
		"an entry with no key":   func(_ *pb.Message, e *pb.Entry) { e.Key = 0 },
		"a garbled change":       func(_ *pb.Message, e *pb.Entry) { e.Type = pb.ConfigChangeEntry },
	} {
		send(change)
		requireRefusal(name)
	}

	send(func(*pb.Message, *pb.Entry) {})
	require.Eventually(t, func() bool { return c.Log.CommitPosition() == 3 }, time.Minute, time.Millisecond, "the unchanged message is taken")
}
