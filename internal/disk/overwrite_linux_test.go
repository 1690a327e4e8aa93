package disk

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const testFileBytes = 4 * pageBytes

func pageOf(b byte) []byte { return Align(bytes.Repeat([]byte{b}, 2*pageBytes))[:pageBytes] }

// openSynced returns a real file of zeros.
func openSynced(t *testing.T) (*osFile, string) {
	path := filepath.Join(t.TempDir(), "file")
	file, err := Private().OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	_, err = file.WriteAt(make([]byte, testFileBytes), 0)
	require.NoError(t, err)
	require.NoError(t, file.SyncData())
	return file.(*osFile), path
}

// openDirect skips the test where the system has no asynchronous writes.
func openDirect(t *testing.T) (*osFile, *Queue, string) {
	file, path := openSynced(t)
	if SetDirect(file.Fd(), true) != nil || !suitsAIO(int(file.Fd())) {
		t.Skip("this needs ext4 or XFS, on Linux 5.10 or later")
	}
	q := new(Queue)
	t.Cleanup(func() { require.NoError(t, q.Close()) })
	if err := q.open(); err != nil {
		require.Contains(t, []error{unix.ENOSYS, unix.EPERM, unix.EAGAIN}, err)
		t.Skipf("the kernel refuses asynchronous I/O: %v", err)
	}
	return file, q, path
}

func requireOverwrite(t *testing.T, file *osFile, q *Queue, p []byte, offset int64, want bool) {
	done, err := file.Overwrite(q, p, offset)
	if err != nil || done != want {
		t.Fatalf("the overwrite returned %t and %v, not %t", done, err, want)
	}
}

func TestAnOverwriteWritesItsRangeAndAllocatesNothing(t *testing.T) {
	file, q, path := openDirect(t)
	page := pageOf('a')
	require.Zero(t, testing.AllocsPerRun(20, func() { requireOverwrite(t, file, q, page, pageBytes, true) }))
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, bytes.Join([][]byte{pageOf(0), page, pageOf(0), pageOf(0)}, nil), content)
}

func TestAnOverwriteWorksInSimulatedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, q, _ := openDirect(t)
		requireOverwrite(t, file, q, pageOf('a'), 0, true)
	})
}

func TestTheKernelReadsTheRequestAsDurable(t *testing.T) {
	require.EqualValues(t, 64, unsafe.Sizeof(aioRequest{}))
	require.EqualValues(t, 32, unsafe.Sizeof(aioEvent{}))
	file, q, _ := openDirect(t)
	requireOverwrite(t, file, q, pageOf('a'), 0, true)
	require.EqualValues(t, unix.RWF_DSYNC, q.request.writeFlags>>32)

	// The kernel refuses an unknown flag in the same place, so that is where it looks for flags.
	q.request.writeFlags |= 1 << 62
	requireOverwrite(t, file, q, pageOf('b'), 0, false)
}

// Other processes can only add to the count, so a busy disk may hide a fault, but cannot fail the test.
func TestEachOverwriteFlushesTheDisksCache(t *testing.T) {
	file, q, _ := openDirect(t)
	var info unix.Stat_t
	require.NoError(t, unix.Fstat(int(file.Fd()), &info))
	read := func(name string) []string {
		device := uint64(info.Dev) //nolint:unconvert // it is narrower on some architectures
		content, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/%s", unix.Major(device), unix.Minor(device), name))
		return strings.Fields(string(content))
	}
	flushes := func() int {
		const field = 15
		count, err := strconv.Atoi(read("stat")[field])
		require.NoError(t, err)
		return count
	}
	if fmt.Sprint(read("queue/write_cache"), read("queue/fua")) != "[write back] [0]" || flushes() == 0 {
		t.Skip("this needs a whole disk that counts its flushes, and has no other way to make a write durable")
	}
	const writes = 50
	before := flushes()
	for range writes {
		requireOverwrite(t, file, q, pageOf('a'), 0, true)
	}
	count := flushes() - before
	t.Logf("%d flushes for %d writes", count, writes)
	require.GreaterOrEqual(t, count, writes)
}

func TestAnOverwriteThatFailsIsAnErrorAndTheNextIsItsOwn(t *testing.T) {
	file, q, _ := openDirect(t)
	unreadable, err := unix.Mmap(-1, 0, pageBytes, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(unreadable)) }()
	_, err = file.Overwrite(q, unreadable, 0)
	require.ErrorIs(t, err, unix.EFAULT)
	requireOverwrite(t, file, q, pageOf('a'), 0, true)
}

func TestOnlyAWholeWriteIsDoneAndNoLostOneIsRetried(t *testing.T) {
	for result, want := range map[int64]struct {
		done bool
		err  error
	}{
		8192: {done: true}, 4096: {}, 0: {}, -int64(unix.EINTR): {}, -int64(unix.EAGAIN): {}, -int64(unix.EINVAL): {},
		-int64(unix.EIO): {err: unix.EIO}, -int64(unix.ENOSPC): {err: unix.ENOSPC},
	} {
		done, err := aioEvent{result: result}.outcome(8192)
		require.Equal(t, want.done, done, result)
		require.Equal(t, want.err, err, result)
	}
}

func TestAFileThatUsesTheCacheDeclines(t *testing.T) {
	file, _ := openSynced(t)
	var q Queue
	requireOverwrite(t, file, &q, pageOf('a'), 0, false)
	require.Zero(t, q.context)
}

func TestAClosedQueueHoldsNothingAndDeclines(t *testing.T) {
	file, q, _ := openDirect(t)
	requireOverwrite(t, file, q, pageOf('a'), 0, true)
	context, eventFile := q.context, q.eventFile
	require.NoError(t, q.Close())
	require.ErrorIs(t, eventFile.Close(), os.ErrClosed)
	_, _, errno := unix.Syscall(unix.SYS_IO_DESTROY, context, 0, 0)
	require.Equal(t, unix.EINVAL, errno)
	requireOverwrite(t, file, q, pageOf('b'), 0, false)
}

func TestOldKernelsAreNotTrusted(t *testing.T) {
	for release, want := range map[string]bool{
		"": false, "3.10.0-1160.el7.x86_64": false, "4.19.0": false, "5.4.0-150-generic": false, "5.10.0": true, "6.1-rc1": true, "10.0.0": true,
	} {
		require.Equal(t, want, honoursDSync(release), release)
	}
}
