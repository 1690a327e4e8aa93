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

func testBatch() pb.MessageBatch {
	change := pb.MustMarshal(&pb.ConfigChange{Type: pb.AddNode, ReplicaID: 4, Address: "4"})
	return pb.MessageBatch{DeploymentId: 1, BinVer: 2, Requests: []pb.Message{
		{Type: pb.Replicate, To: 2, From: 1, ShardID: Shard, Term: 3, LogTerm: 2, LogIndex: 6, Entries: []pb.Entry{
			{Index: 7, Term: 3, Cmd: []byte{}},
			{Index: 8, Term: 3, Type: pb.EncodedEntry, Key: 4, ClientID: 5, RespondedTo: 6, Cmd: []byte("\x00first")},
		}},
		{Type: pb.Heartbeat, To: 2, From: 1, ShardID: Shard, Term: 3, Commit: 4, Reject: true, Hint: 5, HintHigh: 6},
		{Type: pb.Propose, To: 2, From: 1, ShardID: Shard, Entries: []pb.Entry{{Type: pb.ConfigChangeEntry, SeriesID: 1, Cmd: change}}},
	}}
}

func testChunk(size int) pb.Chunk {
	return pb.Chunk{
		ShardID: Shard, From: 1, ReplicaID: 2, Index: 7, Term: 3, Filepath: "raft/snapshot-0000000000000007.gbsnap",
		Membership: pb.Membership{Addresses: map[uint64]string{1: "a", 2: "b"}},
		ChunkCount: 1, FileChunkCount: 1, ChunkSize: uint64(size), FileSize: uint64(size), Data: bytes.Repeat([]byte("x"), size),
	}
}

type end struct {
	*Transport
	messages chan pb.MessageBatch
	chunks   chan pb.Chunk
}

func newEnd(t *testing.T, cluster ids.Cluster, member lockstep.MemberID, peer *string) end {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	e := end{messages: make(chan pb.MessageBatch, 100), chunks: make(chan pb.Chunk, 1), Transport: New(Config{
		Cluster: cluster, Member: member, Roster: members.NewRoster(map[lockstep.MemberID]members.Address{1: {Peer: "peer"}, 2: {Peer: "peer"}}), Listener: listener, Logger: slog.New(slog.DiscardHandler),
		Dial: func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", *peer)
		},
	})}
	e.Attach(Raft{OnMessages: func(b pb.MessageBatch) { e.messages <- b }, OnChunk: func(c pb.Chunk) bool { e.chunks <- c; return true }})
	e.Serve()
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

func (e end) address() *string { return new(e.config.Listener.Addr().String()) }

func TestMessagesAndChunksArriveAsSent(t *testing.T) {
	to := newEnd(t, testCluster, 2, nil)
	from := newEnd(t, testCluster, 1, to.address())
	messages, err := from.GetConnection(t.Context(), "2")
	require.NoError(t, err)
	for range 2 {
		sent := testBatch()
		require.NoError(t, messages.SendMessageBatch(sent))
		assert.Equal(t, testBatch(), sent, "the entries are shared with the log")
		assert.Equal(t, testBatch(), <-to.messages)
	}

	chunks, err := from.GetSnapshotConnection(t.Context(), "2")
	require.NoError(t, err)
	chunk := testChunk(trustedBytes + 1)
	require.NoError(t, chunks.SendChunk(chunk))
	assert.Equal(t, chunk, <-to.chunks)
}

func TestTheFirstMessageAfterAPeersRestartIsNotLost(t *testing.T) {
	to := newEnd(t, testCluster, 2, nil)
	address := to.address()
	messages, err := newEnd(t, testCluster, 1, address).GetConnection(t.Context(), "2")
	require.NoError(t, err)
	require.NoError(t, messages.SendMessageBatch(testBatch()))
	<-to.messages

	require.NoError(t, to.Close())
	<-messages.(*link).current.ctx.Done()
	to = newEnd(t, testCluster, 2, nil)
	*address = *to.address()
	require.NoError(t, messages.SendMessageBatch(testBatch()))
	assert.Equal(t, testBatch(), <-to.messages)
}

func TestSendingToNobodyIsNoError(t *testing.T) {
	from := newEnd(t, testCluster, 1, nil)
	messages, err := from.GetConnection(t.Context(), "9")
	require.NoError(t, err)
	assert.NoError(t, messages.SendMessageBatch(testBatch()))
	assert.WithinDuration(t, time.Now(), messages.(*link).failedAt, time.Hour)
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
	var frame bytes.Buffer
	require.NoError(t, new(frameWriter).writeMessages(&frame, testBatch()))
	for i := range frame.Len() {
		changed := slices.Clone(frame.Bytes())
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
