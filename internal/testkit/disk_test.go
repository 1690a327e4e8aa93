package testkit

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

func TestACutCanLoseTearOrKeepWhatWasNotSynced(t *testing.T) {
	const size = 4096
	seen := map[string]bool{}
	for seed := range uint64(200) {
		random, d := rand.New(rand.NewPCG(seed, 0)), NewDisk()
		fs := d.Mount(nil)
		file, err := fs.Create("/kept", vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		_, err = file.Write(bytes.Repeat([]byte("o"), 2*size))
		require.NoError(t, err)
		require.NoError(t, file.Sync())
		_, err = fs.Create("/removed", vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		require.NoError(t, disk.SyncDir(fs, "/"))
		require.NoError(t, fs.Remove("/removed"))

		fresh, torn := bytes.Repeat([]byte("n"), size), seed%2 == 0
		if torn {
			DiskOp{file: file, data: fresh, offset: size}.Tear(random)
		} else {
			_, err = file.WriteAt(fresh, size)
			require.NoError(t, err)
		}
		after := d.AfterPowerCut(torn, random).files

		data, err := after.UnsafeGetFileDataBuffer("/kept")
		require.NoError(t, err)
		require.NotContains(t, string(data[:size]), "n", "synced bytes changed")
		written := bytes.Count(data, []byte("n"))
		_, err = after.Stat("/removed")
		for outcome, happened := range map[string]bool{
			"lost": written == 0, "whole": written == size, "torn within a sector": written%SectorBytes != 0,
			"with a hole": bytes.Contains(data[size:], []byte("on")), "removal kept": err != nil, "removal undone": err == nil,
		} {
			seen[outcome] = seen[outcome] || happened
		}
	}
	for outcome, happened := range seen {
		require.True(t, happened, outcome)
	}
}

func TestAFileKeepsItsIdentityAndACopyHasAnother(t *testing.T) {
	fs := NewDisk().Mount(nil)
	identify := func(path string) uint64 {
		file, err := fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		defer file.Close()
		identity, _ := disk.Identify(file)
		return identity
	}
	require.NoError(t, fs.MkdirAll("/a", 0o700))
	original := identify("/a/file")
	require.NoError(t, fs.Rename("/a", "/b"))
	require.Equal(t, original, identify("/b/file"))

	_, err := vfs.Clone(fs, fs, "/b", "/copy")
	require.NoError(t, err)
	require.NoError(t, fs.RemoveAll("/b"))
	require.NoError(t, fs.Rename("/copy", "/b"))
	require.NotEqual(t, original, identify("/b/file"))
}
