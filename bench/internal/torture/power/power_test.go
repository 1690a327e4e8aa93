package power

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

func TestACutCanLoseTearOrKeepWhatWasNotSynced(t *testing.T) {
	const size = 4096
	seen := map[string]bool{}
	for seed := range uint64(200) {
		random, fs := rand.New(rand.NewPCG(seed, 0)), vfs.NewCrashableMem()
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
			tear(file, fresh, size, random)
		} else {
			_, err = file.WriteAt(fresh, size)
			require.NoError(t, err)
		}
		after := crash(fs, torn, random)

		data, err := after.UnsafeGetFileDataBuffer("/kept")
		require.NoError(t, err)
		require.NotContains(t, string(data[:size]), "n", "synced bytes changed")
		written := bytes.Count(data, []byte("n"))
		_, err = after.Stat("/removed")
		for outcome, happened := range map[string]bool{
			"lost": written == 0, "whole": written == size, "torn within a sector": written%sectorBytes != 0,
			"with a hole": bytes.Contains(data[size:], []byte("on")), "removal kept": err != nil, "removal undone": err == nil,
		} {
			seen[outcome] = seen[outcome] || happened
		}
	}
	for outcome, happened := range seen {
		require.True(t, happened, outcome)
	}
}

func TestAForgottenPromiseIsNoticed(t *testing.T) {
	p := promises{votes: map[ids.Term]ids.Member{}}
	require.NoError(t, p.add(transport.Promise{Term: 3, Vote: 2}))
	require.NoError(t, p.add(transport.Promise{Term: 3, Holds: 10}))
	require.NoError(t, p.add(transport.Promise{Term: 2, Holds: 99}))

	require.NoError(t, p.keptBy(log.State{Term: 3, Vote: 2}, 10))
	require.NoError(t, p.keptBy(log.State{Term: 4}, 5))
	require.ErrorContains(t, p.keptBy(log.State{Term: 2, Vote: 2}, 10), "term 3")
	require.ErrorContains(t, p.keptBy(log.State{Term: 3}, 10), "voted for 2")
	require.ErrorContains(t, p.keptBy(log.State{Term: 3, Vote: 2}, 9), "entry 10")
	require.ErrorContains(t, p.add(transport.Promise{Term: 3, Vote: 1}), "both 2 and 1")
}

func TestAPhaseWithoutACutIsAnError(t *testing.T) {
	var c Coverage
	for _, p := range phases {
		_, err := c.Report()
		require.ErrorContains(t, err, string(p))
		c.add([]blow{{harm: cutOne, site: site{phase: p}}})
	}
	_, err := c.Report()
	require.NoError(t, err)
}
