package engine

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"log/slog"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// onlooker keeps what an engine says of its storage.
type onlooker struct {
	installed lockstep.Position
	failures  chan error
}

func newOnlooker() *onlooker                                     { return &onlooker{failures: make(chan error, 1)} }
func (*onlooker) LeaderChanged(lockstep.Term, lockstep.MemberID) {}
func (*onlooker) Reported(ids.Replica, confirm.Report)           {}
func (*onlooker) Committed([]byte)                               {}
func (o *onlooker) Installed(image lockstep.Position)            { o.installed = image }
func (o *onlooker) Failed(err error)                             { o.failures <- err }

// storageInMemory is member 1 of two, which never campaigns.
func storageInMemory(t testing.TB) Config { return storageOn(t, vfs.NewMem()) }

func storageOn(t testing.TB, files vfs.FS) Config {
	c := Config{FS: files, Dir: "/raft", Replica: 1, Guard: &trusting{}, Transport: transport.New(transport.Config{}), Founders: []lockstep.MemberID{1, 2}, ElectionTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)}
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
	for i := range lockstep.Position(last) {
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
			require.Equal(t, []lockstep.Position{image, last}, []lockstep.Position{o.installed, commit})
		}
		if len(o.failures) > 0 {
			require.Zero(t, commit)
			return
		}
		require.LessOrEqual(t, commit, lockstep.Position(last))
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
