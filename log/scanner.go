package log

import (
	"errors"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

const (
	scanBytes    = 256 << 10
	damageFormat = "log: %s is %w at offset %d: %s"
)

var errDamaged = errors.New("damaged")

func damage(path string, offset int64, what string) error {
	return disk.Damagedf(damageFormat, path, errDamaged, offset, what)
}

// lateDamage is for an open log. Only the next Open can tell whether anything is lost.
func lateDamage(path string, offset int64, what string) error {
	return disk.Damaged(disk.Failedf(damageFormat, path, errDamaged, offset, what))
}

// scanner reads a file from front to back through a window. What it returns is valid until its next call.
type scanner struct {
	file   *file
	buffer scratch
	window []byte
	start  int64 // the window's offset
}

// begin turns to f, and reads its header into it.
func (s *scanner) begin(f *file, magic string) error {
	s.file, s.window, s.start = f, nil, 0
	b, err := s.bytes(0, headerSize)
	if err != nil {
		return err
	}
	h, ok := parseFileHeader(b)
	if !ok || h.magic != magic || h.version == 0 {
		return damage(f.path, 0, "the file header is not valid")
	}
	if h.version > formatVersion {
		return disk.Newer("log: "+f.path, int(h.version), formatVersion)
	}
	f.fileHeader = h
	return nil
}

// bytes returns n bytes from offset, or nil if the file ends before them.
func (s *scanner) bytes(offset, n int64) ([]byte, error) {
	if offset+n > s.file.size {
		return nil, nil
	}
	if offset < s.start || offset+n > s.start+int64(len(s.window)) {
		// With room for the next header, a run of large frames takes one read each.
		s.window, s.start = s.buffer.get(min(max(n+2*headerSize, scanBytes), s.file.size-offset)), offset
		if err := s.file.readAt(s.window, offset); err != nil {
			return nil, err
		}
	}
	return s.window[offset-s.start:][:n], nil
}

// frame returns the frame at offset, or false if there is no whole and valid one.
func (s *scanner) frame(offset int64) (h frameHeader, body []byte, ok bool, err error) {
	b, err := s.bytes(offset, headerSize)
	if err != nil || !isFrameHeader(b, s.file.salt, offset) {
		return h, nil, false, err
	}
	h = parseFrameHeader(b)
	if body, err = s.bytes(offset+headerSize, h.bodySize); err != nil {
		return h, nil, false, err
	}
	return h, body, int64(len(body)) == h.bodySize && s.file.salt.sum(offset+headerSize, body) == h.bodySum, nil
}

// anyFrameFrom says whether a frame was begun at or after offset. A header is proof enough: it was
// written only after every earlier frame was durable.
func (s *scanner) anyFrameFrom(offset int64) (bool, error) {
	for offset+headerSize <= s.file.size {
		b, err := s.bytes(offset, min(scanBytes, s.file.size-offset))
		if err != nil {
			return false, err
		}
		for ; len(b) >= headerSize; b, offset = b[headerSize:], offset+headerSize {
			if isFrameHeader(b, s.file.salt, offset) {
				return true, nil
			}
		}
	}
	return false, nil
}

// pushRecords adds the records in body, which is at offset, to x. It returns false unless they
// fill body and go on from x.end.
func pushRecords(x *index, body []byte, offset int64) bool {
	var e Entry
	for len(body) > 0 {
		if !parseRecord(body, &e) || e.Index != x.end {
			return false
		}
		offset = x.push(&e, offset)
		body = body[recordSize(e.Data):]
	}
	return true
}
