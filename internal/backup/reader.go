package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"math"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// Reader reads a backup from front to back: Images, Entry for as many as are wanted, and Finish. Each record has
// passed its own checksum, but only Finish shows that the whole is as it was written.
type Reader struct {
	lockstep.Manifest
	records records
	// hash has all before the record in hand.
	hash hash.Hash
	// position and term are those of the entry last read.
	position lockstep.Position
	term     lockstep.Term
}

// HasMagic reports whether a file starts as a backup does.
func HasMagic(file io.ReaderAt) bool {
	var start [len(magic)]byte
	_, err := file.ReadAt(start[:], 0)
	return err == nil && string(start[:]) == magic
}

// NewReader reads the manifest.
func NewReader(from io.Reader) (*Reader, error) {
	r := &Reader{records: records{from: bufio.NewReaderSize(from, 64<<10)}, hash: sha256.New()}
	if err := r.records.fill(len(magic)+4, "its header"); err != nil {
		return nil, err
	}
	if start := r.records.record; string(start[:len(magic)]) != magic {
		return nil, r.records.damaged("it does not start with %s, so it may be no backup at all", magic)
	} else if got := binary.LittleEndian.Uint32(start[len(magic):]); got != version {
		return nil, fmt.Errorf("the backup has format version %d, and this build reads version %d", got, version)
	}
	manifest, err := r.next("the manifest", manifestTag)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(manifest, &r.Manifest)
	if err == nil {
		err = checkManifest(&r.Manifest)
	}
	if err != nil {
		return nil, r.records.damaged("the manifest: %v", err)
	}
	r.position = r.From
	return r, nil
}

func (r *Reader) next(what string, tags ...byte) ([]byte, error) {
	r.hash.Write(r.records.record)
	return r.records.next(what, tags...)
}

// Offset is that of the next record, for ImageAt and EntryAt.
func (r *Reader) Offset() int64 { return r.records.offset }

// Images gives each image to use, which need not read it, and may be nil.
func (r *Reader) Images(use func(lockstep.BackupImage, io.Reader) error) error {
	for _, image := range r.Manifest.Images {
		sum := sha256.New()
		from := &imageReader{records: &r.records, next: r.next, image: image}
		content := io.TeeReader(from, sum)
		var useErr error
		if use != nil {
			useErr = use(image, content)
		}
		// Damage is the cause of whatever use has made of it.
		if _, err := io.Copy(io.Discard, content); err != nil {
			return err
		} else if hex.EncodeToString(sum.Sum(nil)) != image.Digest {
			return r.records.damaged("the image at position %d does not match its digest", image.Position)
		} else if useErr != nil {
			return useErr
		}
	}
	return nil
}

// ImageAt reads the image that starts at an offset.
func ImageAt(file io.ReaderAt, offset int64, image lockstep.BackupImage) io.Reader {
	r := recordsAt(file, offset)
	return &imageReader{records: r, next: r.next, image: image}
}

func recordsAt(file io.ReaderAt, offset int64) *records {
	return &records{from: io.NewSectionReader(file, offset, math.MaxInt64-offset), offset: offset}
}

type imageReader struct {
	records *records
	next    func(what string, tags ...byte) ([]byte, error)
	image   lockstep.BackupImage
	loaded  int64
	unread  []byte
	err     error
}

func (r *imageReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 && r.err == nil {
		if r.loaded == r.image.Bytes {
			return 0, io.EOF
		}
		r.unread, r.err = r.next(fmt.Sprint("a part of the image at position ", r.image.Position), imageTag)
		r.loaded += int64(len(r.unread))
		if r.loaded > r.image.Bytes {
			r.unread, r.err = nil, r.records.damaged("the image at position %d is longer than the manifest says", r.image.Position)
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, r.err
}

// Entry returns the next entry, which is valid until the next call. Raft's own have no data.
func (r *Reader) Entry() (control.Entry, error) {
	r.position++
	r.hash.Write(r.records.record)
	entry, err := r.records.entry(r.position)
	if err == nil && entry.Term < r.term {
		err = r.records.damaged("entry %d is of term %d, and the one before of term %d", r.position, entry.Term, r.term)
	}
	r.term = entry.Term
	return entry, err
}

// EntryAt reads the entry that starts at an offset.
func EntryAt(file io.ReaderAt, offset int64, position lockstep.Position) (control.Entry, error) {
	return recordsAt(file, offset).entry(position)
}

func (r *records) entry(position lockstep.Position) (control.Entry, error) {
	what := fmt.Sprint("entry ", position)
	body, err := r.next(what, entryTag)
	if err != nil {
		return control.Entry{}, err
	}
	le := binary.LittleEndian
	if len(body) < 16 || le.Uint64(body) != uint64(position) || le.Uint64(body[8:])-1 > maxCounter {
		return control.Entry{}, r.damaged("another record stands where %s belongs", what)
	}
	return control.Entry{Term: lockstep.Term(le.Uint64(body[8:])), Data: body[16:]}, nil
}

// Finish passes over the entries that are left, gives the streams to a sink unless that is nil, and checks the end.
func (r *Reader) Finish(sink stream.Sink) (lockstep.BackupInfo, error) {
	for r.position < r.Last {
		if _, err := r.Entry(); err != nil {
			return lockstep.BackupInfo{}, err
		}
	}
	s := streamCheck{published: r.Published}
	for {
		body, err := r.next("a stream, its events or the end", streamTag, chunkTag, endTag)
		if err != nil {
			return lockstep.BackupInfo{}, err
		}
		tag := r.records.record[0]
		switch err := s.take(tag, body); {
		case err != nil:
			return lockstep.BackupInfo{}, r.records.damaged("stream %+q: %v", s.extent.Name, err)
		case tag == endTag:
			summary := lockstep.BackupInfo{Manifest: r.Manifest, Bytes: r.Offset(), Checksum: hex.EncodeToString(body), Streams: s.streams, Events: s.events}
			return summary, r.checkEnd(body)
		case sink == nil:
		case tag == streamTag:
			if err := sink.Stream(s.extent); err != nil {
				return lockstep.BackupInfo{}, err
			}
		default:
			if err := sink.Chunk(body); err != nil {
				return lockstep.BackupInfo{}, err
			}
		}
	}
}

func (r *Reader) checkEnd(sum []byte) error {
	if !bytes.Equal(sum, r.hash.Sum(nil)) {
		return r.records.damaged("its SHA-256 is not that of what precedes, so records are missing, changed or from another backup")
	}
	switch _, err := io.ReadFull(r.records.from, make([]byte, 1)); err { //nolint:errorlint // as in fill
	case io.EOF:
		return nil
	case nil:
		return r.records.damaged("there are bytes after its end")
	default:
		return err
	}
}

// streamCheck holds the streams to what a node's store relies on.
type streamCheck struct {
	published lockstep.Position
	extent    stream.Extent
	// last is the number of the stream's latest event so far.
	last    uint64
	streams int
	events  uint64
}

func (s *streamCheck) take(tag byte, body []byte) error {
	if tag == chunkTag {
		return s.chunk(body)
	}
	if err := s.skipTo(s.extent.Last); err != nil || tag == endTag {
		return err
	}
	if len(body) < 24 || stream.CheckName(string(body[24:])) != nil || string(body[24:]) <= s.extent.Name {
		return errors.New("the next has a bad name, or is out of order")
	}
	le := binary.LittleEndian
	s.extent = stream.Extent{Name: string(body[24:]), Last: le.Uint64(body), Gone: le.Uint64(body[8:]), GoneTime: int64(le.Uint64(body[16:]))}
	s.last, s.streams = 0, s.streams+1
	return nil
}

func (s *streamCheck) chunk(body []byte) error {
	chunk, rest, err := stream.Cut(body)
	if err != nil {
		return err
	}
	c := stream.Peek(chunk)
	if len(rest) > 0 || c.Events.First <= s.last || c.Last() > s.extent.Last || c.Entry > s.published {
		return fmt.Errorf("events %d to %d are out of place", c.Events.First, c.Last())
	}
	err = s.skipTo(c.Events.First - 1)
	s.last, s.events = c.Last(), s.events+uint64(c.Events.Count)
	return err
}

func (s *streamCheck) skipTo(number uint64) error {
	if number > max(s.last, s.extent.Gone) {
		return fmt.Errorf("event %d is missing", number)
	}
	return nil
}

// Verify reads a whole backup.
func Verify(from io.Reader) (lockstep.BackupInfo, error) {
	r, err := NewReader(from)
	if err == nil {
		err = r.Images(nil)
	}
	if err != nil {
		return lockstep.BackupInfo{}, err
	}
	return r.Finish(nil)
}
