package log

import (
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
)

// A segment bypasses the page cache while it is being written, where the system allows that. Copying
// into the cache and writing back from it took a third of a busy node's processor time. Such a file
// takes only whole pages, from aligned memory, and all of its reads bypass the cache too, since the
// kernel does not promise to keep the two ways coherent.

// pages is the buffer of the appender. A write starts at the page boundary before its frame, and so
// repeats the bytes that are already there.
type pages struct {
	queue  disk.Queue
	buffer scratch
	write  []byte
	start  int64 // the offset of write

	// kept is what lies between the page boundary and the offset keptEnd in keptFile.
	kept     [pageSize]byte
	keptFile *file
	keptEnd  int64
}

// largeFrameBytes is the frame that moves the buffer to huge pages. Under O_DIRECT the kernel pins each page of a write,
// and hands it to the disk as a piece of its own. A log that only has small frames is spared the memory.
const largeFrameBytes = 128 << 10

func (p *pages) useHugePages() {
	if !p.buffer.huge {
		p.buffer = scratch{huge: true}
	}
}

// from returns n bytes to fill, for an offset in f. They must end on a page boundary.
func (p *pages) from(f *file, offset, n int64) ([]byte, error) {
	before := offset % pageSize
	p.start = offset - before
	if offset == headerSize {
		f.put(p.kept[:])
	} else if p.keptFile != f || p.keptEnd != offset {
		if err := f.readAt(p.kept[:before], p.start); err != nil {
			return nil, err
		}
	}
	p.write = disk.Align(p.buffer.get(before + n + pageSize))[:before+n]
	copy(p.write, p.kept[:before])
	return p.write[before:], nil
}

// writeDurably writes what from returned. The next write will be at the offset end.
func (p *pages) writeDurably(f *file, end int64) error {
	p.keptFile, p.keptEnd = f, end
	copy(p.kept[:], p.write[end-end%pageSize-p.start:end-p.start])
	f.written = max(f.written, p.start+int64(len(p.write)))
	if safeguard.Removed(safeguard.Fsync) {
		return f.writeAt(p.write, p.start)
	}
	return f.overwriteDurably(&p.queue, p.write, p.start)
}

func (f *file) readAligned(b []byte, offset int64) (int, error) {
	before := offset % pageSize
	size := roundUp(before+int64(len(b)), pageSize)
	f.alignedMu.Lock()
	defer f.alignedMu.Unlock()
	buffer := disk.Align(f.aligned.get(size + pageSize))[:size]
	n, err := f.handle.ReadAt(buffer, offset-before)
	if f.giveUpDirect(err) {
		return f.handle.ReadAt(b, offset)
	}
	return copy(b, buffer[min(before, int64(n)):n]), err
}

// bypassCache is called before anything else can use the file.
func (f *file) bypassCache() { f.direct.Store(disk.SetDirect(f.handle.Fd(), true) == nil) }

// giveUpDirect has the file use the cache from now on if err may be a refusal of O_DIRECT, and reports whether to repeat
// the call. It ignores f.direct, which another goroutine may have cleared since the call began.
func (f *file) giveUpDirect(err error) bool {
	if err == nil || !disk.GiveUpDirect(f.handle.Fd(), err) {
		return false
	}
	f.gaveUpDirect.Store(true)
	f.direct.Store(false)
	return true
}

// useCache is called after the last write. A read that is aligned is right in either mode.
func (f *file) useCache() {
	if f.direct.Load() && disk.SetDirect(f.handle.Fd(), false) == nil {
		f.direct.Store(false)
		if f.alignedMu.TryLock() {
			f.aligned = scratch{}
			f.alignedMu.Unlock()
		}
	}
}
