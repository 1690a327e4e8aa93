package log

import (
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Rot is damage in a file of an open log.
type Rot struct {
	// Err names the file and the offset.
	Err  error
	file *file
}

// Check verifies every frame that the log held at the call, and returns the damage in the newest file that has any,
// or nil. It reads through fs, with handles of its own and no lock held, and skips a file that is trimmed meanwhile.
// An error is one of reading, and says nothing of the bytes.
func (l *Log) Check(fs vfs.FS) (*Rot, error) {
	l.mu.Lock()
	files, end := slices.Concat(l.tails, l.segments), l.end
	l.mu.Unlock()
	var s scanner
	for _, f := range slices.Backward(files) {
		if f.magic == segmentMagic && f.number > end.Segment {
			continue
		}
		err := checkFile(&s, fs, f, end)
		switch {
		case err == nil || !l.holds(f):
		case errors.Is(err, errDamaged):
			return &Rot{Err: err, file: f}, nil
		default:
			return nil, err
		}
	}
	return nil, nil
}

func (l *Log) holds(f *file) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(l.tails, f) || slices.Contains(l.segments, f)
}

// Needs reports whether a start would miss a damaged file, given the position of the newest image. It would not once
// that image and Raft's snapshot cover all that the file holds, and a later segment states the log's state.
func (l *Log) Needs(r *Rot, image lockstep.Position) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.segments, r.file)
	switch {
	case i < 0 && !slices.Contains(l.tails, r.file):
		return false
	case i >= 0 && (i+1 == len(l.segments) || !l.segments[i+1].hasState):
		return true
	}
	covered := min(image, l.marker.Index)
	return covered == 0 || covered+1 < r.file.end
}

// IsWriting reports whether the damage is in the segment that takes new steps, which no snapshot can cover.
func (l *Log) IsWriting(r *Rot) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return r.file.magic == segmentMagic && r.file.number >= l.end.Segment
}

func checkFile(s *scanner, fs vfs.FS, held *file, end End) error {
	f, err := openToRead(fs, held.path)
	if err != nil {
		return err
	}
	defer f.handle.Close()
	if held.magic == tailMagic {
		_, err := scanTail(s, f)
		return err
	}
	if err := s.begin(f, segmentMagic); err != nil {
		return err
	}
	if f.fileHeader != held.fileHeader {
		return damage(f.path, 0, "the file header is not the one that was written")
	}
	for offset := int64(headerSize); f.number < end.Segment || offset < end.Offset; {
		h, _, ok, err := s.frame(offset)
		switch {
		case err != nil:
			return err
		case !ok:
			return damage(f.path, offset, "the frame is not valid")
		case h.flags&flagLast != 0:
			return nil
		}
		offset += h.size()
	}
	return nil
}

func openToRead(fs vfs.FS, path string) (*file, error) {
	handle, err := fs.Open(path)
	if err != nil {
		return nil, disk.Failedf("log: open %s: %w", path, err)
	}
	info, err := handle.Stat()
	if err != nil {
		return nil, errors.Join(disk.Failedf("log: stat %s: %w", path, err), handle.Close())
	}
	return &file{path: path, handle: handle, size: info.Size()}, nil
}

// Owner returns the directory id on the newest segment in dir whose header is valid, or 0 if there is none.
func Owner(fs vfs.FS, dir string) (ids.Directory, error) {
	d := directory{fs: fs, path: dir}
	found, err := d.list()
	if err != nil {
		return 0, err
	}
	for _, number := range slices.Backward(found[segmentSuffix]) {
		f, err := openToRead(fs, d.name(number, segmentSuffix))
		if err != nil {
			return 0, err
		}
		if err := errors.Join(new(scanner).begin(f, segmentMagic), f.close()); !errors.Is(err, errDamaged) {
			return f.owner, err
		}
	}
	return 0, nil
}
