// Package backup is the format of a backup: a magic, a version, and tagged, checksummed records.
//
//	"LSBACKUP" version:u32 manifest image-part... entry... (stream chunk...)... end
//	record = tag:u8 length:u32 crc:u32 bytes
//
// Numbers are little-endian. A record's CRC-32C covers its tag, length and bytes, so that none is used before
// it is checked. The end holds the SHA-256 of all that precedes it.
package backup

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/lockstep-rsm/lockstep"
)

const (
	magic   = "LSBACKUP"
	version = 1

	recordHeader = 9
	// maxRecordBytes is far above the largest entry and the largest chunk.
	maxRecordBytes = 64 << 20
	partBytes      = 256 << 10
	// maxCounter is beyond any cluster's positions and terms, and far from wrapping.
	maxCounter = 1e18
)

const (
	manifestTag = iota + 1
	imageTag
	entryTag
	streamTag
	chunkTag
	endTag = 0xFF
)

// ErrDamaged matches the error for a backup whose bytes are not those that were written.
var ErrDamaged = errors.New("the backup is damaged")

func checkManifest(m *lockstep.Manifest) error {
	switch {
	case m.Last == 0 || m.From > m.Committed || m.Committed > m.Last || max(uint64(m.Last), uint64(m.Term)) > maxCounter:
		return fmt.Errorf("it has entries after %d, committed through %d, and held through %d, in term %d", m.From, m.Committed, m.Last, m.Term)
	case m.From > 0 && (len(m.Images) == 0 || m.Images[0].Position != m.From):
		return fmt.Errorf("it has no image at %d, after which its entries start", m.From)
	}
	var before lockstep.Position
	for _, image := range m.Images {
		if image.Position <= before || image.Position > m.Last || image.Bytes <= 0 || len(image.Digest) != 2*sha256.Size {
			return fmt.Errorf("it lists an image at %d, of %d bytes, that does not fit the rest", image.Position, image.Bytes)
		}
		before = image.Position
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(record []byte) uint32 {
	return crc32.Update(crc32.Checksum(record[:5], castagnoli), castagnoli, record[recordHeader:])
}

// records reads one record after another.
type records struct {
	from io.Reader
	// The record in hand is record, at the offset start. The next is at offset.
	record        []byte
	start, offset int64
}

func (r *records) damaged(format string, args ...any) error {
	return fmt.Errorf("%w at offset %d: %s", ErrDamaged, r.start, fmt.Sprintf(format, args...))
}

// next returns the bytes of a record that has one of the given tags. They are valid until the next call.
func (r *records) next(what string, tags ...byte) ([]byte, error) {
	r.start, r.record = r.offset, r.record[:0]
	if err := r.fill(recordHeader, what); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(r.record[1:])
	if size > maxRecordBytes {
		return nil, r.damaged("%s claims %d bytes", what, size)
	}
	switch err := r.fill(recordHeader+int(size), what); {
	case err != nil:
		return nil, err
	case checksum(r.record) != binary.LittleEndian.Uint32(r.record[5:]):
		return nil, r.damaged("%s fails its checksum", what)
	case !slices.Contains(tags, r.record[0]):
		return nil, r.damaged("a record of kind %d stands where %s belongs", r.record[0], what)
	}
	return r.record[recordHeader:], nil
}

// fill takes memory only as the bytes come, whatever size is claimed.
func (r *records) fill(size int, what string) error {
	for have := len(r.record); have < size; have = len(r.record) {
		step := min(size-have, max(have, partBytes))
		r.record = slices.Grow(r.record, step)[:have+step]
		n, err := io.ReadFull(r.from, r.record[have:])
		r.offset += int64(n)
		//nolint:errorlint // a wrapped one is the source's own failure, such as a broken connection
		if err == io.EOF || err == io.ErrUnexpectedEOF {
			return r.damaged("it is cut short after %d bytes, within %s", r.offset, what)
		} else if err != nil {
			return err
		}
	}
	return nil
}
