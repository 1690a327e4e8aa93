package book

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// A snapshot is little-endian:
//
//	"BOOK", version u32, count u64
//	count times: side u8, id u64, price i64, quantity i64
//	CRC-32 (IEEE) of all the above, u32
//
// Bids come before offers, and each side is in priority order. So the bytes depend only on what rests,
// not on how it came to, and entering the orders as they are read restores their priority.
const (
	snapshotMagic   = "BOOK"
	snapshotVersion = 1
	headerSize      = 16
	recordSize      = 25
)

// ErrDamaged marks a snapshot that WriteSnapshot cannot have written.
var ErrDamaged = errors.New("book snapshot is damaged")

// WriteSnapshot writes the book in the form that Restore reads.
func (b *Book) WriteSnapshot(w io.Writer) error {
	sum := crc32.NewIEEE()
	out := bufio.NewWriterSize(io.MultiWriter(w, sum), 64<<10)

	buf := append(make([]byte, 0, recordSize), snapshotMagic...)
	buf = binary.LittleEndian.AppendUint32(buf, snapshotVersion)
	buf = binary.LittleEndian.AppendUint64(buf, uint64(b.Len()))
	_, _ = out.Write(buf) // Flush returns the first error of any write.
	for _, ladder := range []*ladder{&b.bids, &b.asks} {
		for _, rung := range ladder.bestFirst() {
			queue := ladder.levels.at(rung.level)
			for r := queue.head; r != none; r = b.orders.at(r).newer {
				order := b.orders.at(r)
				buf = append(buf[:0], byte(order.side))
				buf = binary.LittleEndian.AppendUint64(buf, uint64(order.id))
				buf = binary.LittleEndian.AppendUint64(buf, uint64(queue.price))
				buf = binary.LittleEndian.AppendUint64(buf, uint64(order.quantity))
				_, _ = out.Write(buf)
			}
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	_, err := w.Write(binary.LittleEndian.AppendUint32(buf[:0], sum.Sum32()))
	return err
}

// Restore reads r to its end and returns the book that it holds.
func Restore(r io.Reader) (*Book, error) {
	sum := crc32.NewIEEE()
	in := io.TeeReader(bufio.NewReaderSize(r, 64<<10), sum)

	buf := make([]byte, recordSize)
	if err := readPart(in, buf[:headerSize]); err != nil {
		return nil, err
	}
	if string(buf[:4]) != snapshotMagic {
		return nil, fmt.Errorf("%w: it starts with %q, not %q", ErrDamaged, buf[:4], snapshotMagic)
	}
	if version := binary.LittleEndian.Uint32(buf[4:]); version != snapshotVersion {
		return nil, fmt.Errorf("book snapshot has version %d, and this program reads %d", version, snapshotVersion)
	}

	b := Empty()
	for n := range binary.LittleEndian.Uint64(buf[8:]) {
		if err := readPart(in, buf); err != nil {
			return nil, err
		}
		if err := b.restoreOrder(buf); err != nil {
			return nil, fmt.Errorf("%w: order %d: %w", ErrDamaged, n+1, err)
		}
	}

	computed := sum.Sum32()
	if err := readPart(in, buf[:4]); err != nil {
		return nil, err
	}
	if stored := binary.LittleEndian.Uint32(buf); stored != computed {
		return nil, fmt.Errorf("%w: its checksum is %08x, its contents give %08x", ErrDamaged, stored, computed)
	}
	switch _, err := io.ReadFull(in, buf[:1]); {
	case err == nil:
		return nil, fmt.Errorf("%w: bytes follow its checksum", ErrDamaged)
	case !errors.Is(err, io.EOF):
		return nil, fmt.Errorf("read book snapshot: %w", err)
	}
	return b, nil
}

// restoreOrder trusts nothing: the checksum is not yet known, and says nothing of the book's invariants.
func (b *Book) restoreOrder(record []byte) error {
	o := Order{
		Action:      New,
		TimeInForce: Day,
		Side:        Side(record[0]),
		ID:          OrderID(binary.LittleEndian.Uint64(record[1:])),
		Price:       int64(binary.LittleEndian.Uint64(record[9:])),
		Quantity:    int64(binary.LittleEndian.Uint64(record[17:])),
	}
	if reason := b.objection(o, b.byID[o.ID] != none); reason != NoReason {
		return errors.New(reason.String())
	}
	if b.ladder(o.Side.opposite()).bestWithin(o.Price) != nil {
		return errors.New("it crosses the other side")
	}
	b.rest(o)
	return nil
}

func readPart(r io.Reader, part []byte) error {
	switch _, err := io.ReadFull(r, part); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w: it is cut short", ErrDamaged)
	case err != nil:
		return fmt.Errorf("read book snapshot: %w", err)
	}
	return nil
}
