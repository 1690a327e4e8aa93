package datadir

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// littleFree has 100 bytes free.
type littleFree struct{ vfs.FS }

func (littleFree) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{TotalBytes: 100, AvailBytes: 100}, nil
}

func TestDamagedFilesStayOnTheirOwnDiskUntilItNeedsTheSpace(t *testing.T) {
	t.Parallel()
	l, other, logger := Layout{FS: disk.Private(), Root: t.TempDir()}, t.TempDir(), slog.New(slog.DiscardHandler)
	require.NoError(t, os.Symlink(other, l.Path(StreamDir)))
	for _, path := range []string{"streams/events", "streams/lost+found/theirs", "log/segment", "replaced-1/log/segment"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(l.Path(path)), 0o700))
		require.NoError(t, os.WriteFile(l.Path(path), nil, 0o600))
	}
	only := func(pattern string) string {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.Len(t, paths, 1, pattern)
		return paths[0]
	}

	require.NoError(t, Repairs{Rebuild: new(Rebuild)}.Save(l))
	require.NoError(t, SetAside(l, logger))
	events, segment := only(filepath.Join(other, "damaged-*", "events")), only(l.Path("damaged-*/log/segment"))
	require.False(t, HasLeftovers(l))

	l.FS = littleFree{l.FS}
	require.True(t, ReleaseDamaged(l, 50, 50, logger))
	require.FileExists(t, events)
	require.True(t, ReleaseDamaged(l, 50, 51, logger))
	require.NoFileExists(t, events)
	require.FileExists(t, segment)
	require.False(t, ReleaseDamaged(l, 101, 0, logger))
	require.NoFileExists(t, segment)
	require.FileExists(t, l.Path("streams/lost+found/theirs"))
	require.FileExists(t, l.Path("replaced-1/log/segment"))
}

func TestADamagedRecordOfRepairsBarsThem(t *testing.T) {
	t.Parallel()
	l := Layout{FS: disk.Private(), Root: t.TempDir()}
	require.NoError(t, os.WriteFile(l.Path(repairsFile), []byte("{}...."), 0o600))
	r, err := ReadRepairs(l)
	require.NoError(t, err)
	_, err = r.Count(time.Now())
	require.ErrorContains(t, err, l.Path(repairsFile))
}

func writeEmptyFiles(t *testing.T, l Layout, paths ...string) {
	t.Helper()
	for _, path := range paths {
		require.NoError(t, os.MkdirAll(filepath.Dir(l.Path(path)), 0o700))
		require.NoError(t, os.WriteFile(l.Path(path), nil, 0o600))
	}
}

func TestARepairRemovesNoFilesOfAnOperator(t *testing.T) {
	t.Parallel()
	l, logger := Layout{FS: littleFree{disk.Private()}, Root: t.TempDir()}, slog.New(slog.DiscardHandler)
	const earlier, link = "damaged-20260101-000000.000/log/segment", "damaged-20260102-000000.000"
	theirs := []string{
		"damaged-log-copy/log/segment", "damaged-2026.tar", "damaged-20260101-000000.000.bak/log/segment",
		"damaged-20260103-000000.000", "log/damaged-segment", link + "/log/segment",
	}
	require.NoError(t, os.Symlink(t.TempDir(), l.Path(link)))
	writeEmptyFiles(t, l, append(theirs, earlier, "streams/events")...)

	require.NoError(t, Repairs{Moving: newMove(disk.DamagedPrefix, StreamDir)}.move(l, logger))
	require.NoFileExists(t, l.Path(earlier))
	require.False(t, ReleaseDamaged(l, 101, 0, logger))
	for _, path := range theirs {
		require.FileExists(t, l.Path(path))
	}
}

func TestTheFilesOfADivergedMemberAreKeptThoughItHadAskedForARepair(t *testing.T) {
	t.Parallel()
	l, logger := Layout{FS: littleFree{disk.Private()}, Root: t.TempDir()}, slog.New(slog.DiscardHandler)
	writeEmptyFiles(t, l, "diverged/finding.json", "log/segment")
	require.NoError(t, Repairs{Rebuild: new(Rebuild)}.Save(l))
	require.NoError(t, SetAside(l, logger))
	require.False(t, ReleaseDamaged(l, 101, 0, logger))
	for _, pattern := range []string{"replaced-*/diverged/finding.json", "replaced-*/log/segment"} {
		kept, err := filepath.Glob(l.Path(pattern))
		require.NoError(t, err)
		require.Len(t, kept, 1, pattern)
	}
}
