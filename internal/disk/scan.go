package disk

import (
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// scanBytes is the size of one read of a file that is being scanned.
const scanBytes = 256 << 10

// Scanning returns a file system for reading whole files in the background. Its reads bypass the page cache where the
// system allows that, so they see what the disk holds, and displace nothing. After each read it calls pace with the
// number of bytes. An error of pace, or of the disk, is returned as an ErrFailed.
//
// An open file reads ahead, so it may not show what is written after it was opened. One goroutine may use it.
func Scanning(fs vfs.FS, pace func(bytes int) error) vfs.FS { return scanningFS{fs, pace} }

type scanningFS struct {
	vfs.FS
	pace func(bytes int) error
}

func (fs scanningFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := fs.FS.Open(name, options...)
	if err != nil {
		return nil, Failedf("opening %s: %w", name, err)
	}
	return &scannedFile{File: f, name: name, pace: fs.pace, direct: SetDirect(f.Fd(), true) == nil}, nil
}

type scannedFile struct {
	vfs.File
	name   string
	pace   func(bytes int) error
	direct bool
	// window holds the bytes from start. next is where Read goes on.
	window      []byte
	start, next int64
}

func (f *scannedFile) Read(p []byte) (int, error) {
	n, err := f.ReadAt(p, f.next)
	f.next += int64(n)
	return n, err
}

func (f *scannedFile) ReadAt(p []byte, offset int64) (n int, _ error) {
	for n < len(p) {
		at := offset + int64(n)
		if at < f.start || at >= f.start+int64(len(f.window)) {
			if err := f.load(at / pageBytes * pageBytes); err != nil {
				return n, Failedf("reading %s at offset %d: %w", f.name, at, err)
			}
			if at >= f.start+int64(len(f.window)) {
				return n, io.EOF
			}
		}
		n += copy(p[n:], f.window[at-f.start:])
	}
	return n, nil
}

func (f *scannedFile) load(start int64) error {
	if f.window == nil {
		f.window = Align(make([]byte, scanBytes+pageBytes))
	}
	n, err := f.File.ReadAt(f.window[:scanBytes], start)
	if f.direct && GiveUpDirect(f.Fd(), err) {
		f.direct = false
		n, err = f.File.ReadAt(f.window[:scanBytes], start)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		f.window = f.window[:0]
		return err
	}
	f.window, f.start = f.window[:n], start
	return f.pace(n)
}
