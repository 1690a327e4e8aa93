package members

import (
	"encoding/binary"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

func TestANoteWithoutATagIsReadAndShowsNoRun(t *testing.T) {
	files, note := vfs.NewMem(), AcksNote{Boot: 1, Run: 2, Stopped: true}
	content, err := binary.Append(nil, binary.LittleEndian, note)
	require.NoError(t, err)
	file, err := disk.OpenNote(files, "/acks")
	require.NoError(t, err)
	require.NoError(t, file.Write(content[:len(content)-8]))
	require.NoError(t, file.Close())

	var found Found
	require.NoError(t, readAcksFile(files, "/acks", &found))
	require.Equal(t, &note, found.Note)
	q, err := NewStorelessRepairRequest(files, "/acks", 7)
	require.NoError(t, err)
	require.False(t, q.ShowsRun(PeerRecord{Directory: 7, Run: 2, Tag: 9}))
}

func TestWithoutItsStoreADirectoryMustShowTheRunInWhichItWasLastMet(t *testing.T) {
	known := PeerRecord{Directory: 7, Run: 2, Tag: 9}
	for _, c := range []struct {
		run, tag     uint64
		older, shown bool
	}{{2, 9, false, true}, {1, 8, true, false}, {2, 5, true, false}, {3, 5, false, false}} {
		files := vfs.NewMem()
		file, err := createAcksFile(files, "/acks", AcksNote{Run: c.run, Tag: c.tag})
		require.NoError(t, err)
		require.NoError(t, file.close(true))
		q, err := NewStorelessRepairRequest(files, "/acks", known.Directory)
		require.NoError(t, err)
		require.Equal(t, c.older, q.IsOlderCopy(known), c)
		require.Equal(t, c.shown, q.ShowsRun(known), c)
	}
}
