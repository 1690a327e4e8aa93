package engine

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"log/slog"
	"math"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// onlooker keeps what an engine says of its storage.
type onlooker struct {
	installed ids.Position
	failures  chan error
}

func newOnlooker() *onlooker                         { return &onlooker{failures: make(chan error, 1)} }
func (*onlooker) LeaderChanged(ids.Term, ids.Member) {}
func (*onlooker) Committed([]byte)                   {}
func (o *onlooker) Installed(image ids.Position)     { o.installed = image }
func (o *onlooker) Failed(err error)                 { o.failures <- err }

// storageInMemory is member 1 of two, which never campaigns.
func storageInMemory(t testing.TB) Config {
	c := Config{FS: vfs.NewMem(), Dir: "/raft", Replica: 1, Guard: &trusting{}, Transport: transport.New(transport.Config{}), Founders: []ids.Member{1, 2}, ElectionTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)}
	options := log.Options{FS: c.FS, Dir: "/log", SegmentBytes: 16 << 10}
	require.NoError(t, log.Create(options))
	var err error
	c.Log, err = log.Open(options)
	require.NoError(t, err)
	c.Store, err = store.Open(c.FS, "/store", c.Logger)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Log.Close()); assert.NoError(t, c.Store.Close()) })
	c.Images, err = snapshot.Open(snapshot.Options{FS: c.FS, Dir: "/images", Catalog: c.Store, Logger: c.Logger})
	require.NoError(t, err)
	return c
}

// A follower that has saved Raft's snapshot at position 5 either fails, or can replay up to there.
func FuzzSnapshotStream(f *testing.F) {
	const image, last = 2, 5
	leader := storageInMemory(f)
	for i := range ids.Position(last) {
		require.NoError(f, leader.Log.Append(log.Step{State: log.State{Term: 1}, Entries: []log.Entry{{Index: i + 1, Term: 1, Data: []byte("entry")}}}))
	}
	leader.Log.Commit(last)
	require.NoError(f, leader.Images.Save(image, func(w io.Writer) error { _, err := io.WriteString(w, "image"); return err }))
	var written bytes.Buffer
	require.NoError(f, assemble(leader, newOnlooker()).machine.writeStream(&written, snapshotPlan{image: leader.Images.Newest(), last: last}))
	sound := written.Bytes()
	f.Add(sound)
	// The highest bytes of the image's position, of the last position, and of the first entry's size.
	for _, at := range []int{11, 19, binary.Size(streamHeader{}) + len("image") + binary.Size(tailHeader{}) - 1} {
		changed := slices.Clone(sound)
		changed[at] = 0x10
		f.Add(changed)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		c, o := storageInMemory(t), newOnlooker()
		require.NoError(t, c.Log.Append(log.Step{State: log.State{Term: 1}, Marker: log.Marker{Index: last, Term: 1}, Install: true}))
		m := assemble(c, o).machine
		testkit.Bounded(t, 4<<20+8*len(stream), func() { require.NoError(t, m.RecoverFromSnapshot(bytes.NewReader(stream), nil, nil)) })
		commit := c.Log.CommitPosition()
		if bytes.Equal(stream, sound) {
			require.Equal(t, []ids.Position{image, last}, []ids.Position{o.installed, commit})
		}
		if len(o.failures) > 0 {
			require.Zero(t, commit)
			return
		}
		require.LessOrEqual(t, commit, ids.Position(last))
		require.LessOrEqual(t, o.installed, commit)
		_, err := c.Log.Entries(o.installed+1, commit+1, math.MaxInt)
		require.NoError(t, err)
	})
}

// The file around that stream gives out the bytes that were written, or an error.
func FuzzSnapshotFile(f *testing.F) {
	var sound bytes.Buffer
	require.NoError(f, writeSnapshotFile(&sound, func(w io.Writer) error { _, err := io.WriteString(w, "stream"); return err }))
	f.Add(sound.Bytes()[fileHeaderBytes:], false)
	f.Add([]byte{1, 2, 3}, true)
	f.Fuzz(func(t *testing.T, body []byte, addTrailer bool) {
		file := append(fileHeader(), body...)
		if addTrailer {
			file = append(file, fileTrailer(int64(len(body)))...)
		}
		files := vfs.NewMem()
		handle, err := files.Create("file", vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		_, err = handle.Write(slices.Clone(file))
		require.NoError(t, err)
		var read []byte
		opened, err := openSnapshotFile(files, "file")
		if err == nil {
			read, err = io.ReadAll(io.NewSectionReader(opened, 0, opened.size))
		}
		if err != nil {
			require.ErrorIs(t, err, errBadSnapshot)
			require.NotEqual(t, sound.Bytes(), file)
			return
		}
		require.Equal(t, file, read)
		block := file[fileHeaderBytes : len(file)-fileTrailerBytes]
		require.Equal(t, block, sealBlock(slices.Clone(block[:len(block)-crc32.Size])))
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
	roster := members.NewRoster(map[ids.Member]members.Address{1: {Peer: listener.Addr().String()}, 2: {Peer: "nowhere"}})
	c.Transport = transport.New(transport.Config{
		Member: 1, Roster: roster, Listener: listener,
		Dial:   func(context.Context, string) (net.Conn, error) { return nil, net.ErrClosed },
		Logger: slog.New(slog.NewTextHandler(refused, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	e, err := Start(c, o)
	require.NoError(t, err)
	defer func() { assert.NoError(t, e.Close()) }()
	e.Serve()
	peer := transport.New(transport.Config{
		Member: 2, Roster: roster, Logger: c.Logger,
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
	})
	defer peer.Close()
	deployment := new(config.NodeHostConfig).GetDeploymentID()

	send := func(change func(*pb.Message, *pb.Entry)) {
		m := pb.Message{Type: pb.Replicate, From: 2, To: 1, ShardID: shard, Term: 2, LogIndex: 2, LogTerm: 1, Commit: 3, Entries: []pb.Entry{
			{Index: 3, Term: 2, Type: pb.EncodedEntry, Key: 1, ClientID: 1, Cmd: []byte("\x00entry")},
		}}
		change(&m, &m.Entries[0])
		link, err := peer.GetConnection(t.Context(), "1")
		require.NoError(t, err)
		defer link.Close()
		require.NoError(t, link.SendMessageBatch(pb.MessageBatch{DeploymentId: deployment, BinVer: raftio.TransportBinVersion, Requests: []pb.Message{m}}))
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
		"an unknown type":         func(m *pb.Message, _ *pb.Entry) { m.Type, m.Entries = 99, nil },
		"a local type":            func(m *pb.Message, _ *pb.Entry) { m.Type, m.Entries = pb.Election, nil },
		"a snapshot with no file": func(m *pb.Message, _ *pb.Entry) { m.Type, m.Entries = pb.InstallSnapshot, nil },
		"another group":           func(m *pb.Message, _ *pb.Entry) { m.ShardID++ },
		"another sender":          func(m *pb.Message, _ *pb.Entry) { m.From = 1 },
		"no receiver":             func(m *pb.Message, _ *pb.Entry) { m.To = 0 },
		"no term":                 func(m *pb.Message, _ *pb.Entry) { m.Type, m.Term, m.Entries = pb.RequestPreVote, 0, nil },
		"a proposal with a term":  func(m *pb.Message, _ *pb.Entry) { m.Type = pb.Propose },
		"a transfer to nobody":    func(m *pb.Message, _ *pb.Entry) { m.Type, m.Term, m.Entries = pb.LeaderTransfer, 0, nil },
		"a gap":                   func(_ *pb.Message, e *pb.Entry) { e.Index = 9 },
		"an entry of no term":     func(_ *pb.Message, e *pb.Entry) { e.Term = 0 },
		"an unknown entry":        func(_ *pb.Message, e *pb.Entry) { e.Type = 9 },
		"an unknown encoding":     func(_ *pb.Message, e *pb.Entry) { e.Cmd[0] = 0xF0 },
		"an empty command":        func(_ *pb.Message, e *pb.Entry) { e.Cmd = nil },
		"an entry of no client":   func(_ *pb.Message, e *pb.Entry) { e.ClientID = 0 },
		"an entry with no key":    func(_ *pb.Message, e *pb.Entry) { e.Key = 0 },
		"a garbled change":        func(_ *pb.Message, e *pb.Entry) { e.Type = pb.ConfigChangeEntry },
	} {
		send(change)
		requireRefusal(name)
	}
	for name, change := range map[string]func(*pb.Chunk){
		"a path upwards":      func(c *pb.Chunk) { c.Filepath = ".." },
		"an attached file":    func(c *pb.Chunk) { c.HasFileInfo = true },
		"another group":       func(c *pb.Chunk) { c.ShardID++ },
		"another receiver":    func(c *pb.Chunk) { c.ReplicaID++ },
		"endless chunks":      func(c *pb.Chunk) { c.ChunkCount, c.FileChunkCount = 1<<60, 1<<60 },
		"a file's later part": func(c *pb.Chunk) { c.FileChunkId = 1 },
		"a short first chunk": func(c *pb.Chunk) { c.ChunkSize, c.Data = 0, nil },
	} {
		chunk := pb.Chunk{
			DeploymentId: deployment, BinVer: raftio.TransportBinVersion, ShardID: shard, From: 2, ReplicaID: 1, Index: 7, Term: 2,
			Filepath: "snapshot-0000000000000007.gbsnap", ChunkCount: 1, FileChunkCount: 1, ChunkSize: 2048, FileSize: 2048, Data: make([]byte, 2048),
		}
		change(&chunk)
		link, err := peer.GetSnapshotConnection(t.Context(), "1")
		require.NoError(t, err)
		require.NoError(t, link.SendChunk(chunk))
		requireRefusal(name)
		link.Close()
	}

	send(func(*pb.Message, *pb.Entry) {})
	require.Eventually(t, func() bool { return c.Log.CommitPosition() == 3 }, time.Minute, time.Millisecond, "the unchanged message is taken")
}
