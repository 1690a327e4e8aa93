package archive

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// fetchAhead is how many segments are on their way at once, since a bucket takes long to begin each answer.
const fetchAhead = 8

// fetched is a segment with those of its parts that were asked for. They have passed their checksums.
type fetched struct {
	Segment
	history *History
	packed  [2][]byte
	err     error
}

func (h *History) fetch(ctx context.Context, number uint64, parts []int) *fetched {
	s := &fetched{history: h}
	s.Segment, s.err = h.Segment(ctx, number)
	for _, i := range parts {
		part, offset := s.Parts[i], s.headerBytes+int64(i)*s.Parts[logPart].Bytes
		if s.err != nil || part.Bytes == 0 {
			continue
		}
		s.packed[i], s.err = h.archive.read(ctx, h.segmentName(number), offset, part.Bytes)
		if s.err == nil && (int64(len(s.packed[i])) != part.Bytes || crc32.Checksum(s.packed[i], castagnoli) != part.Checksum) {
			s.err = s.damaged("is cut short, or fails its checksum")
		}
	}
	return s
}

func (s *fetched) damaged(format string, args ...any) error {
	return s.history.archive.damaged(s.history.segmentName(s.Number), format, args...)
}

func (s *fetched) unpack(part int) ([]byte, error) {
	size := s.Parts[part].RawBytes
	raw := bytes.NewBuffer(make([]byte, 0, min(size, usualPartBytes)+bytes.MinRead))
	decoder := s2.NewReader(bytes.NewReader(s.packed[part]), s2.ReaderAllocBlock(min(max(len(s.packed[part]), 1<<10), blockBytes)))
	if n, err := raw.ReadFrom(io.LimitReader(decoder, size+1)); err != nil || n != size {
		return nil, s.damaged("cannot be decompressed")
	}
	return raw.Bytes(), nil
}

func (s *fetched) entries() (entries []control.Entry, _ error) {
	const prefix = 12
	raw, err := s.unpack(logPart)
	if err != nil {
		return nil, err
	}
	le := binary.LittleEndian
	for len(raw) >= prefix && int64(le.Uint32(raw[8:])) <= int64(len(raw)-prefix) {
		end := prefix + int(le.Uint32(raw[8:]))
		entries, raw = append(entries, control.Entry{Term: lockstep.Term(le.Uint64(raw)), Data: raw[prefix:end:end]}), raw[end:]
	}
	if len(raw) > 0 || lockstep.Position(len(entries)) != s.To.Position-s.From.Position {
		return nil, s.damaged("does not hold entries %d to %d", s.From.Position+1, s.To.Position)
	}
	return entries, nil
}

// walk gives the point after each entry.
func (s *fetched) walk(visit func(Point)) error {
	entries, err := s.entries()
	if err != nil {
		return err
	}
	var scratch batch.Batch
	point := s.From
	for _, entry := range entries {
		if point, err = point.After(entry, &scratch); err != nil {
			return s.damaged("is unreadable: %v", err)
		}
		visit(point)
	}
	if point != s.To {
		return s.damaged("has entries that end elsewhere than its header says")
	}
	return nil
}

// EventSink takes the events of all streams. Each stream's chunks come in order, and all are lent.
type EventSink interface {
	// Loss says that some of a stream's events are not there. It comes before any chunk that follows them. The extent has no Last.
	Loss(stream.Extent) error
	Chunk(name string, chunk []byte) error
}

func (s *fetched) events(to EventSink) error {
	const prefix, lossBytes = 3, 16
	raw, err := s.unpack(eventsPart)
	le := binary.LittleEndian
	for err == nil && len(raw) > 0 {
		if len(raw) < prefix || len(raw) < prefix+int(le.Uint16(raw[1:]))+lossBytes {
			return s.damaged("has events that are cut short")
		}
		tag, end := raw[0], prefix+int(le.Uint16(raw[1:]))
		name, body := string(raw[prefix:end]), raw[end:]
		if tag == lossTag {
			raw, err = body[lossBytes:], to.Loss(stream.Extent{Name: name, Gone: le.Uint64(body), GoneTime: int64(le.Uint64(body[8:]))})
			continue
		}
		chunk, rest, cutErr := stream.Cut(body)
		if cutErr != nil || tag != chunkTag {
			return s.damaged("has malformed events of stream %+q", name)
		}
		raw, err = rest, to.Chunk(name, chunk)
	}
	return err
}

// cursor gives consecutive segments, which it fetches ahead.
type cursor struct {
	history    *History
	parts      []int
	ctx        context.Context
	cancel     context.CancelFunc
	running    sync.WaitGroup
	next, last uint64
	coming     []chan *fetched
	// previous has the number 0 at first.
	previous Segment
}

func (h *History) newCursor(ctx context.Context, first, last uint64, parts ...int) *cursor {
	c := &cursor{history: h, parts: parts, next: first, last: last}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

// advance returns nil after the last. It may go on after a segment that has an error.
func (c *cursor) advance() *fetched {
	for ; len(c.coming) < fetchAhead && c.next <= c.last; c.next++ {
		arrival, number := make(chan *fetched, 1), c.next
		c.coming = append(c.coming, arrival)
		c.running.Go(func() { arrival <- c.history.fetch(c.ctx, number, c.parts) })
	}
	if len(c.coming) == 0 {
		return nil
	}
	s := <-c.coming[0]
	if s.err == nil && c.previous.Number != 0 {
		s.err = c.history.checkFollows(s.Segment, c.previous)
	}
	c.coming, c.previous = c.coming[1:], s.Segment
	if s.err != nil {
		c.previous = Segment{}
	}
	return s
}

func (c *cursor) close() {
	c.cancel()
	c.running.Wait()
}

func (h *History) each(ctx context.Context, first, last uint64, use func(*fetched) error, parts ...int) error {
	c := h.newCursor(ctx, first, last, parts...)
	defer c.close()
	for s := c.advance(); s != nil; s = c.advance() {
		if s.err != nil {
			return s.err
		} else if err := use(s); err != nil {
			return err
		}
	}
	return nil
}
