package engine

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

const testSnapshot = "test" + snapshotSuffix

// snapshotOf returns a file of a little more than one block.
func snapshotOf(t *testing.T, header streamHeader) []byte {
	var file bytes.Buffer
	require.NoError(t, writeSnapshotFile(&file, func(w io.Writer) error {
		require.NoError(t, binary.Write(w, binary.LittleEndian, header))
		_, err := w.Write(bytes.Repeat([]byte("image"), fileBlockBytes/5+100))
		return err
	}))
	return file.Bytes()
}

func machineWith(t *testing.T, file []byte) *stateMachine {
	fs := vfs.NewMem()
	require.NoError(t, disk.Replace(fs, testSnapshot, func(w io.Writer) error { _, err := w.Write(slices.Clone(file)); return err }))
	return &stateMachine{files: fs, failure: unheard()}
}

func TestDragonboatGetsTheSoundBytesOfASnapshotOrTheEngineFails(t *testing.T) {
	sound := snapshotOf(t, streamHeader{Version: streamVersion, Last: 7})
	flipped := func(offset int) []byte {
		file := slices.Clone(sound)
		file[offset] ^= 0x10
		return file
	}
	for name, c := range map[string]struct {
		file   []byte
		usable bool
	}{
		"sound": {sound, true}, "the header's length": {flipped(0), true}, "its fields": {flipped(12), true},
		"the first block": {file: flipped(fileHeaderBytes + 3)}, "a later block": {file: flipped(len(sound) - 100)},
		"the trailer": {file: flipped(len(sound) - 12)}, "empty": {}, "only a header": {file: sound[:fileHeaderBytes]},
		"cut where a trailer could be": {file: sound[:fileHeaderBytes+fileBlockBytes+fileTrailerBytes]},
	} {
		e := machineWith(t, c.file)
		require.Equal(t, c.usable, e.checkSnapshot(&pb.Snapshot{Filepath: testSnapshot, Index: 7}) == nil, name)

		// Dragonboat would panic at an error before the end of the first block.
		loaded, err := io.ReadAll(openSnapshot(e.files, testSnapshot, e.failure))
		require.True(t, err == nil || len(loaded) >= fileHeaderBytes+fileBlockBytes, name)
		require.Equal(t, c.usable, e.failure.err() == nil, name)
		require.Equal(t, c.usable, bytes.Equal(sound, loaded), name)
	}
}

func TestASnapshotOfANewerBuildIsNotMadeAgain(t *testing.T) {
	e := machineWith(t, snapshotOf(t, streamHeader{Version: streamVersion + 1}))
	err := e.repairSnapshot(&pb.Snapshot{Filepath: testSnapshot, Index: 7})
	require.ErrorIs(t, err, disk.ErrNewer)
	require.ErrorContains(t, err, testSnapshot)
}
