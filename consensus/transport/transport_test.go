package transport

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

var testCluster = ids.Cluster{Name: "test", Incarnation: 1}

func testFrame() Frame {
	change := pb.MustMarshal(&pb.ConfigChange{Type: pb.AddNode, ReplicaID: 4, Address: "4"})
	return Frame{Report: []byte("a report"), Messages: []pb.Message{
		{Type: pb.Replicate, To: 2, From: 1, ShardID: Shard, Term: 3, LogTerm: 2, LogIndex: 6, Entries: []pb.Entry{
			{Index: 7, Term: 3, Cmd: []byte{}},
			{Index: 8, Term: 3, Type: pb.EncodedEntry, Key: 4, ClientID: 5, RespondedTo: 6, Cmd: []byte("\x00first")},
		}},
		{Type: pb.Heartbeat, To: 2, From: 1, ShardID: Shard, Term: 3, Commit: 4, Reject: true, Hint: 5, HintHigh: 6},
		{Type: pb.Propose, To: 2, From: 1, ShardID: Shard, Entries: []pb.Entry{{Type: pb.ConfigChangeEntry, SeriesID: 1, Cmd: change}}},
	}}
}

type end struct {
	*Transport
	messages chan Frame
}

func newEnd(t *testing.T, cluster ids.Cluster, member lockstep.MemberID, peer *string) end {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	e := end{messages: make(chan Frame, 100), Transport: New(Config{
		Cluster: cluster, Member: member, Roster: members.NewRoster(map[lockstep.MemberID]members.Address{1: {Peer: "peer"}, 2: {Peer: "peer"}}), Listener: listener, Logger: slog.New(slog.DiscardHandler),
		Dial: func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", *peer)
		},
	})}
	e.attach(nil)
	e.Serve()
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

// attach has each frame leave some work, unless that is nil.
func (e end) attach(work func()) {
	e.Attach(Raft{
		OnFrame: func(_ ids.Replica, frame Frame) (func(), error) {
			e.messages <- Frame{Messages: slices.Clone(frame.Messages), Report: slices.Clone(frame.Report)}
			return work, nil
		},
	})
}

func (e end) address() *string { return new(e.config.Listener.Addr().String()) }

func send(link *Link, frame Frame) {
	for i := range frame.Messages {
		link.Add(&frame.Messages[i])
	}
	if frame.Report != nil {
		link.SetReport(frame.Report)
	}
	link.Flush()
}

func encoded(frame Frame) []byte { return slices.Concat(new(frameEncoder).messages(frame)...) }

func TestMessagesArriveAsSent(t *testing.T) {
	to := newEnd(t, testCluster, 2, nil)
	from := newEnd(t, testCluster, 1, to.address())
	for range 2 {
		sent := testFrame()
		send(from.Link(2), sent)
		assert.Equal(t, testFrame(), <-to.messages)
		assert.Equal(t, testFrame(), sent, "the entries are shared with the log")
	}

	large := testFrame()
	large.Messages[0].Entries[1].Cmd = make([]byte, trustedBytes+1)
	send(from.Link(2), large)
	assert.Equal(t, large, <-to.messages)
}

func TestTheFirstMessageAfterAPeersRestartIsNotLostAndBringsTheLatestReport(t *testing.T) {
	to := newEnd(t, testCluster, 2, nil)
	address := to.address()
	link := newEnd(t, testCluster, 1, address).Link(2)
	send(link, testFrame())
	<-to.messages

	// The link's goroutine would otherwise see the break, and dial the old address.
	var broken context.Context
	require.Eventually(t, func() bool {
		link.mu.Lock()
		defer link.mu.Unlock()
		if !link.busy {
			broken = link.current.ctx
		}
		return !link.busy
	}, time.Minute, time.Millisecond)
	require.NoError(t, to.Close())
	<-broken.Done()
	to = newEnd(t, testCluster, 2, nil)
	*address = *to.address()
	send(link, Frame{Messages: testFrame().Messages})
	assert.Equal(t, testFrame(), <-to.messages)
}

func TestWorkThatNeverEndsHoldsUpNeitherTheConnectionNorClose(t *testing.T) {
	to, hung := newEnd(t, testCluster, 2, nil), make(chan struct{})
	defer close(hung)
	to.attach(func() { <-hung })
	link := newEnd(t, testCluster, 1, to.address()).Link(2)
	for range 3 {
		send(link, testFrame())
		assert.Equal(t, testFrame(), <-to.messages)
	}
	require.NoError(t, to.Close())
}

func TestFramesOfAnySizeArriveInOrder(t *testing.T) {
	to := newEnd(t, testCluster, 2, nil)
	link := newEnd(t, testCluster, 1, to.address()).Link(2)
	const total = 60
	for i := range uint64(total) {
		command := make([]byte, []int{2, 60 << 10, 2, 2 << 20}[i%4])
		send(link, Frame{Messages: []pb.Message{{Type: pb.Replicate, To: 2, From: 1, ShardID: Shard, Term: 1, LogIndex: i, Entries: []pb.Entry{
			{Index: i + 1, Term: 1, Type: pb.EncodedEntry, Key: 1, ClientID: 1, Cmd: command},
		}}}})
	}
	for next := uint64(0); next < total; {
		for _, m := range (<-to.messages).Messages {
			require.Equal(t, next, m.LogIndex)
			next++
		}
	}
}

func TestWhatWaitsForAPeerThatDoesNotAnswerIsBounded(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	link := newEnd(t, testCluster, 1, new(silent.Addr().String())).Link(2)
	command := make([]byte, 1<<20)
	for range 2 * maxQueuedBytes >> 20 {
		send(link, Frame{Messages: []pb.Message{{Entries: []pb.Entry{{Cmd: command}}}}})
	}
	assert.LessOrEqual(t, link.QueuedBytes(), maxQueuedBytes+len(command))
}

func TestAStrangerIsRefused(t *testing.T) {
	for want, to := range map[verdict]end{
		otherCluster:     newEnd(t, ids.Cluster{Name: "other", Incarnation: 1}, 2, nil),
		otherIncarnation: newEnd(t, ids.Cluster{Name: "test", Incarnation: 2}, 2, nil),
		otherMember:      newEnd(t, testCluster, 3, nil),
	} {
		_, err := newEnd(t, testCluster, 1, to.address()).dial(2, messageStream)
		assert.ErrorIs(t, err, refusal{want})
	}
}

func TestAChangedFrameIsNeverDelivered(t *testing.T) {
	frame := encoded(testFrame())
	for i := range frame {
		changed := slices.Clone(frame)
		changed[i] ^= 0x40
		_, err := (&frameReader{from: bytes.NewReader(changed)}).readMessages()
		require.Error(t, err, "byte %d", i)
	}
}

func TestAMemberOfTheFirstVersionIsToldThatVersionsDiffer(t *testing.T) {
	conn, err := net.Dial("tcp", *newEnd(t, testCluster, 2, nil).address())
	require.NoError(t, err)
	defer conn.Close()
	// Its hello has a magic, a version, a digest of the name, the cluster id, two replicas and a kind of stream.
	_, err = conn.Write(append([]byte("LSTRAFT\x01"), make([]byte, 32+8+2*8+1)...))
	require.NoError(t, err)
	v, err := readVerdict(conn)
	require.NoError(t, err)
	assert.Equal(t, otherVersion, v)
}
