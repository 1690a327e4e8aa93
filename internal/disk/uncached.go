package disk

import (
	"errors"
	"syscall"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const pageBytes = 4 << 10

// Align drops less than a page from the front of b, so that it starts on a page boundary in memory.
func Align(b []byte) []byte { return b[-uintptr(unsafe.Pointer(unsafe.SliceData(b)))%pageBytes:] }

// GiveUpDirect turns O_DIRECT off if err may be a refusal of it, and reports whether to repeat the read or the write.
// A file system can accept the flag and then refuse the I/O, as when its blocks are larger than a page.
func GiveUpDirect(fd uintptr, err error) bool {
	return errors.Is(err, syscall.EINVAL) && SetDirect(fd, false) == nil
}

// Uncached writes one new file after another past the page cache, where the system allows that.
type Uncached struct {
	file   vfs.File
	direct bool
	buffer []byte
}

// Start begins a file, which stays the caller's to close.
func (w *Uncached) Start(file vfs.File) {
	const bufferBytes = 1 << 20
	if w.buffer == nil {
		w.buffer = Align(make([]byte, bufferBytes+pageBytes))[:0:bufferBytes]
	}
	w.file, w.direct, w.buffer = file, SetDirect(file.Fd(), true) == nil, w.buffer[:0]
}

// Write copies p.
func (w *Uncached) Write(p []byte) error {
	for len(p) > 0 {
		n := min(len(p), cap(w.buffer)-len(w.buffer))
		w.buffer, p = append(w.buffer, p[:n]...), p[n:]
		if len(w.buffer) == cap(w.buffer) {
			if err := w.writePages(w.buffer); err != nil {
				return err
			}
			w.buffer = w.buffer[:0]
		}
	}
	return nil
}

func (w *Uncached) writePages(p []byte) error {
	n, err := w.file.Write(p)
	if w.direct && GiveUpDirect(w.file.Fd(), err) {
		w.direct = false
		_, err = w.file.Write(p[n:])
	}
	return err
}

// Finish makes the file durable. The end that is less than a page goes through the cache.
func (w *Uncached) Finish() error {
	whole := len(w.buffer) / pageBytes * pageBytes
	err := w.writePages(w.buffer[:whole])
	if err == nil && w.direct {
		err = SetDirect(w.file.Fd(), false)
	}
	if err == nil {
		_, err = w.file.Write(w.buffer[whole:])
	}
	if err != nil {
		return err
	}
	return w.file.Sync()
}

// Abort does nothing. With it, an Uncached is what Pebble writes a table to.
func (*Uncached) Abort() {}
