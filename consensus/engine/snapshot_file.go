package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// Dragonboat's snapshot file is a header, blocks that each end in a CRC-32, and a trailer. The blocks hold
// its own sessions, of which there are none, and then our stream. Dragonboat does not check the header,
// and panics at whatever else it finds. So it reads the file only through
// snapshotFile, and snapshotWriter makes the file again when it is bad.
const (
	snapshotSuffix   = ".gbsnap"
	fileHeaderBytes  = 1024
	fileBlockBytes   = 2<<20 + crc32.Size
	fileTrailerBytes = 16
	// streamStart is the offset of our stream, after the sessions.
	streamStart = fileHeaderBytes + 16
)

var (
	// noSessions is a limit of 4,096, and a count of 0.
	noSessions   = []byte{0, 16, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
	trailerMagic = []byte{0x3f, 0x5b, 0xcb, 0xf1, 0xfa, 0xba, 0x81, 0x9f}
)

// fileHeader has the fields that are ever used, which are the same in every file.
func fileHeader() []byte {
	fields := pb.MustMarshal(&pb.SnapshotHeader{Version: 2, ChecksumType: pb.CRC32IEEE})
	header := make([]byte, fileHeaderBytes)
	binary.LittleEndian.PutUint64(header, uint64(len(fields)))
	copy(header[8:], fields)
	return header
}

func fileTrailer(blockBytes int64) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(blockBytes)), trailerMagic...)
}

func sealBlock(data []byte) []byte {
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// snapshotFile gives out no byte that has not passed a check. The header on disk is never read.
type snapshotFile struct {
	file vfs.File
	size int64
	// part is a block or the trailer, and starts at the offset from.
	part []byte
	from int64
}

var errBadSnapshot = errors.New("is damaged")

func openSnapshotFile(files vfs.FS, path string) (*snapshotFile, error) {
	file, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	f := &snapshotFile{file: file}
	info, err := file.Stat()
	if err == nil {
		f.size = info.Size()
		if f.size <= fileHeaderBytes+fileTrailerBytes {
			err = fmt.Errorf("it %w: it has only %d bytes", errBadSnapshot, f.size)
		} else {
			err = f.load(f.size - 1)
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return f, nil
}

// load gets the part that holds an offset beyond the header.
func (f *snapshotFile) load(offset int64) error {
	if offset >= f.from && offset < f.from+int64(len(f.part)) {
		return nil
	}
	trailer := f.size - fileTrailerBytes
	from, size := trailer, int64(fileTrailerBytes)
	if offset < trailer {
		from = offset - (offset-fileHeaderBytes)%fileBlockBytes
		size = min(fileBlockBytes, trailer-from)
	}
	part := slices.Grow(f.part[:0], int(size))[:size]
	f.part = part[:0]
	if n, err := f.file.ReadAt(part, from); n < len(part) {
		return fmt.Errorf("reading at offset %d: %v", from, err) //nolint:errorlint // an EOF here is no end of the file
	}
	var sound bool
	if end := len(part) - crc32.Size; from == trailer {
		sound = bytes.Equal(part, fileTrailer(trailer-fileHeaderBytes))
	} else {
		sound = end > 0 && crc32.ChecksumIEEE(part[:end]) == binary.BigEndian.Uint32(part[end:])
	}
	if !sound {
		return fmt.Errorf("it %w at offset %d", errBadSnapshot, from)
	}
	f.part, f.from = part, from
	return nil
}

func (f *snapshotFile) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		if at >= f.size {
			return n, io.EOF
		}
		if at < fileHeaderBytes {
			n += copy(p[n:], fileHeader()[at:])
			continue
		}
		if err := f.load(at); err != nil {
			return n, err
		}
		n += copy(p[n:], f.part[at-f.from:])
	}
	return n, nil
}

// streamBytes is the size of our stream.
func (f *snapshotFile) streamBytes() int64 {
	blocks := (f.size - fileHeaderBytes - fileTrailerBytes + fileBlockBytes - 1) / fileBlockBytes
	return f.size - streamStart - fileTrailerBytes - blocks*crc32.Size
}

// readStream is ReadAt for our stream, without the blocks' checksums.
func (f *snapshotFile) readStream(p []byte, offset int64) (n int, err error) {
	const dataBytes = fileBlockBytes - crc32.Size
	for n < len(p) {
		if offset < 0 || offset+int64(n) >= f.streamBytes() {
			return n, io.EOF
		}
		at := streamStart - fileHeaderBytes + offset + int64(n)
		if err := f.load(fileHeaderBytes + at/dataBytes*fileBlockBytes); err != nil {
			return n, err
		}
		n += copy(p[n:], f.part[at%dataBytes:len(f.part)-crc32.Size])
	}
	return n, nil
}

func unusableSnapshot(path string, err error) error {
	if errors.Is(err, errBadSnapshot) {
		err = disk.Damaged(err)
	}
	return disk.Failedf("Raft's snapshot %s cannot be used, and the next start will try to make it again: %w", path, err)
}

// guardedSnapshot is a snapshot file as dragonboat sees it. Trouble fails the engine, which cuts the
// transport, and dragonboat is given what lets it run to the end of its job.
type guardedSnapshot struct {
	raftFile // only for the methods that are never called
	failure  *failure
	path     string
	// file is nil if it could not be opened.
	file *snapshotFile
	// loading is the file as it is read from front to back.
	loading *io.SectionReader
}

func openSnapshot(files vfs.FS, path string, failure *failure) *guardedSnapshot {
	g := &guardedSnapshot{failure: failure, path: path}
	var err error
	if g.file, err = openSnapshotFile(files, path); err != nil {
		g.fail(err)
	}
	return g
}

func (g *guardedSnapshot) fail(err error) { g.failure.set(unusableSnapshot(g.path, err)) }

// Read is how dragonboat loads the snapshot. It reads the first block for itself, so if that is bad it gets
// an empty snapshot. An error in a later one goes through it to RecoverFromSnapshot.
func (g *guardedSnapshot) Read(p []byte) (int, error) {
	if g.loading == nil {
		g.loading = g.beginLoading()
	}
	n, err := g.loading.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		g.fail(err)
		return n, errBadSnapshot // never an EOF, which would pass for a short block
	}
	return n, err
}

func (g *guardedSnapshot) beginLoading() *io.SectionReader {
	if g.file != nil {
		err := g.file.load(fileHeaderBytes)
		if err == nil {
			return io.NewSectionReader(g.file, 0, g.file.size)
		}
		g.fail(err)
	}
	block := sealBlock(slices.Clone(noSessions))
	empty := slices.Concat(fileHeader(), block, fileTrailer(int64(len(block))))
	return io.NewSectionReader(bytes.NewReader(empty), 0, int64(len(empty)))
}

// Stat comes after the first Read.
func (g *guardedSnapshot) Stat() (os.FileInfo, error) { return fileInfo{size: g.loading.Size()}, nil }

func (g *guardedSnapshot) Close() error {
	if g.file != nil {
		_ = g.file.file.Close() // it was only read
	}
	return nil
}

// snapshotWriter cuts what it is given into blocks.
type snapshotWriter struct {
	to      io.Writer
	block   []byte
	written int64
}

func writeSnapshotFile(to io.Writer, stream func(io.Writer) error) error {
	if _, err := to.Write(fileHeader()); err != nil {
		return err
	}
	w := &snapshotWriter{to: to, block: slices.Clone(noSessions)}
	if err := stream(w); err != nil {
		return err
	}
	if err := w.flush(); err != nil {
		return err
	}
	_, err := to.Write(fileTrailer(w.written))
	return err
}

func (w *snapshotWriter) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		if room := fileBlockBytes - crc32.Size - len(w.block); room > 0 {
			take := min(room, len(p)-n)
			w.block, n = append(w.block, p[n:n+take]...), n+take
		} else {
			err = w.flush()
		}
	}
	return n, err
}

func (w *snapshotWriter) flush() error {
	block := sealBlock(w.block)
	w.block, w.written = block[:0], w.written+int64(len(block))
	_, err := w.to.Write(block)
	return err
}
