package archive

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/s2"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

const (
	usualPartBytes = 64 << 20
	// blockBytes is compressed at a time, and fits a processor's cache.
	blockBytes = 256 << 10
	// maxCounter is beyond any cluster's positions and sizes, and far from wrapping.
	maxCounter = 1e18
)

// The records of a segment's events.
const (
	chunkTag = iota + 1
	lossTag
)

// Segment is the header of an object that holds some consecutive entries, and all their events.
//
// A history that was begun from an image starts with segments that have no entries. They hold the events from before the image.
type Segment struct {
	Number uint64 `json:"number"`
	// It has the entries after From, through To.
	From Point `json:"from"`
	To   Point `json:"to"`
	// Its events have times from Since through Until. All from before Until are in it, or in the segments before.
	Since int64 `json:"since"`
	Until int64 `json:"until"`
	// Proof is its last entry with any data, or else its last. By that a member tells whether the history is its own.
	Proof Proof `json:"proof,omitzero"`
	// EventBytes is the size of the events before compression, in this segment and all before it.
	EventBytes int64 `json:"event_bytes"`
	// Member wrote it, and had these Voters and this Quarantine.
	Member     lockstep.MemberID `json:"member"`
	Voters     int               `json:"voters"`
	Quarantine []lockstep.Poison `json:"quarantine,omitempty"`
	// Parts follow the header: the entries, and then the events.
	Parts [2]Part `json:"parts"`

	headerBytes int64
}

const (
	logPart = iota
	eventsPart
)

// Part is a stream in the S2 format.
type Part struct {
	Bytes    int64  `json:"bytes"`
	RawBytes int64  `json:"raw_bytes"`
	Checksum uint32 `json:"checksum"`
}

// Proof names an entry's content.
type Proof struct {
	Position lockstep.Position `json:"position"`
	Term     lockstep.Term     `json:"term"`
	Checksum uint32            `json:"checksum"`
}

// ProofOf is that of an entry.
func ProofOf(position lockstep.Position, entry control.Entry) Proof {
	return Proof{Position: position, Term: entry.Term, Checksum: crc32.Checksum(entry.Data, castagnoli)}
}

// Bytes is the size of the object.
func (s Segment) Bytes() int64 {
	return s.headerBytes + s.Parts[logPart].Bytes + s.Parts[eventsPart].Bytes
}

// Segment reads the header of one.
func (h *History) Segment(ctx context.Context, number uint64) (s Segment, err error) {
	name := h.segmentName(number)
	if s.headerBytes, err = readHeader(ctx, h.archive, name, &s); err != nil {
		return s, err
	}
	sane := s.Number == number && s.From.Position <= s.To.Position && s.To.Position < maxCounter && s.Since <= s.Until
	for _, p := range s.Parts {
		sane = sane && min(p.Bytes, p.RawBytes) >= 0 && max(p.Bytes, p.RawBytes) < maxCounter
	}
	if !sane {
		return s, h.archive.damaged(name, "has a header that makes no sense")
	}
	return s, nil
}

// Builder makes one segment after another, in the same memory. Reset comes before each.
type Builder struct {
	parts  [2]partWriter
	record []byte
	object []byte
}

// partWriter writes to memory, and so does not fail.
type partWriter struct {
	out      bytes.Buffer
	encoder  *s2.Writer
	rawBytes int64
}

func (p *partWriter) write(prefix, body []byte) {
	_, _ = p.encoder.Write(prefix)
	_, _ = p.encoder.Write(body)
	p.rawBytes += int64(len(prefix) + len(body))
}

func newEncoder(to io.Writer) *s2.Writer {
	return s2.NewWriter(to, s2.WriterConcurrency(1), s2.WriterBlockSize(blockBytes))
}

// Reset empties the builder.
func (b *Builder) Reset() {
	if cap(b.object) > usualPartBytes {
		*b = Builder{}
	}
	for i := range b.parts {
		p := &b.parts[i]
		if p.encoder == nil {
			p.encoder = newEncoder(nil)
		}
		p.out.Reset()
		p.encoder.Reset(&p.out)
		p.rawBytes = 0
	}
}

// AddEntry writes term:u64 size:u32 and the data.
func (b *Builder) AddEntry(entry control.Entry) {
	le := binary.LittleEndian
	b.record = le.AppendUint32(le.AppendUint64(b.record[:0], uint64(entry.Term)), uint32(len(entry.Data)))
	b.parts[logPart].write(b.record, entry.Data)
}

func (b *Builder) beginRecord(tag byte, name string) []byte {
	return append(binary.LittleEndian.AppendUint16(append(b.record[:0], tag), uint16(len(name))), name...)
}

// AddChunk writes tag:u8 size:u16, the stream's name, and the chunk.
func (b *Builder) AddChunk(name string, chunk []byte) {
	b.record = b.beginRecord(chunkTag, name)
	b.parts[eventsPart].write(b.record, chunk)
}

// AddLoss notes that the writer lacked some of a stream's events. It writes the same start, and gone:u64 time:i64.
func (b *Builder) AddLoss(e stream.Extent) {
	le := binary.LittleEndian
	b.record = le.AppendUint64(le.AppendUint64(b.beginRecord(lossTag, e.Name), e.Gone), uint64(e.GoneTime))
	b.parts[eventsPart].write(b.record, nil)
}

// EventBytes is the size of the events so far.
func (b *Builder) EventBytes() int64 { return b.parts[eventsPart].rawBytes }

// Append stores what was built as the segment after End, and moves End. Of the header it sets what follows from those two.
// It fails with fs.ErrExist if another member was first.
func (h *History) Append(ctx context.Context, s Segment, b *Builder) error {
	s.Number, s.From, s.Since, s.EventBytes = h.End.Number+1, h.End.To, h.End.Until, h.End.EventBytes+b.EventBytes()
	for i := range b.parts {
		p := &b.parts[i]
		if err := p.encoder.Close(); err != nil {
			return err
		}
		s.Parts[i] = Part{Bytes: int64(p.out.Len()), RawBytes: p.rawBytes, Checksum: crc32.Checksum(p.out.Bytes(), castagnoli)}
	}
	name := h.segmentName(s.Number)
	header, err := encodeHeader(name, &s)
	if err != nil {
		return err
	}
	s.headerBytes = int64(len(header))
	b.object = append(append(append(b.object[:0], header...), b.parts[logPart].out.Bytes()...), b.parts[eventsPart].out.Bytes()...)
	if err := h.archive.create(ctx, name, bytes.NewReader(b.object), s.Bytes()); err != nil {
		return err
	}
	h.End = s
	return nil
}
