package log

import (
	"math"
	"os"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// countingFS counts the overwrites that the real files have carried out.
type countingFS struct {
	vfs.FS
	offered, done int
}

type countingFile struct {
	vfs.File
	fs *countingFS
}

func (fs *countingFS) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := fs.FS.OpenReadWrite(path, category, options...)
	return countingFile{file, fs}, err
}

func (f countingFile) Overwrite(q *disk.Queue, p []byte, offset int64) (bool, error) {
	done, err := f.File.(disk.Overwriter).Overwrite(q, p, offset)
	f.fs.offered++
	if done {
		f.fs.done++
	}
	return done, err
}

func aioContexts(t *testing.T) int {
	mappings, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return strings.Count(string(mappings), "[aio]")
}

func TestARealLogOverwritesThroughOneContextAndGivesItBack(t *testing.T) {
	const steps = 200
	fs, before := &countingFS{FS: disk.Private()}, aioContexts(t)
	a := newAppender(t, Options{FS: fs, SegmentBytes: 64 << 10, CacheBytes: 1}, 1, 1000)
	for range steps {
		a.step(t)
		awaitStandby(a.Log)
	}
	require.Greater(t, len(a.segments), 2)
	require.Greater(t, fs.offered, steps*3/4)
	// Package disk tests that a system which has asynchronous writes gets them.
	if fs.done > 0 {
		require.Equal(t, fs.offered, fs.done)
		require.Equal(t, before+1, aioContexts(t))
	}
	require.NoError(t, a.Close())
	require.Equal(t, before, aioContexts(t))

	l, err := Open(a.options)
	require.NoError(t, err)
	defer func() { require.NoError(t, l.Close()) }()
	entries, err := l.Entries(1, steps+1, math.MaxInt)
	require.NoError(t, err)
	require.Len(t, entries, steps)
}

func TestANewSegmentHasItsFullSizeAndStillZeroesAhead(t *testing.T) {
	const segmentBytes = 1 << 20
	a := newAppender(t, Options{SegmentBytes: segmentBytes}, 1, largeFrameBytes)
	if !disk.Allocate(a.writer.active.handle, pageSize) {
		t.Skip("this file system cannot preallocate")
	}
	for len(a.segments) < 2 {
		a.step(t)
		awaitStandby(a.Log)
	}
	info, err := os.Stat(a.writer.active.path)
	require.NoError(t, err)
	require.Equal(t, [2]int64{segmentBytes, segmentBytes}, [2]int64{info.Size(), a.writer.active.size})

	a.step(t)
	for range 2 {
		require.Greater(t, a.writeSize(smallFrameBytes), int64(2*smallFrameBytes))
		require.NoError(t, a.Close())
		a.Log, err = Open(a.options)
		require.NoError(t, err)
	}
	entries, err := a.Entries(1, a.next, math.MaxInt)
	require.NoError(t, err)
	require.Len(t, entries, int(a.next-1))
}
