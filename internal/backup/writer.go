package backup

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash"
	"io"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// Source is a node's data, running or stopped.
type Source struct {
	lockstep.Manifest
	// Image writes one of the manifest's.
	Image func(lockstep.BackupImage, io.Writer) error
	// Entry is called for each position in turn.
	Entry func(lockstep.Position) (control.Entry, error)
	// Streams is called last.
	Streams func(stream.Sink) error
}

// Write makes a backup, with one Write for each record.
func Write(to io.Writer, s Source) error {
	if err := checkManifest(&s.Manifest); err != nil {
		return fmt.Errorf("no backup can be made of it: %w", err)
	}
	manifest, err := json.Marshal(s.Manifest)
	if err != nil {
		return err
	}
	w := &writer{to: to, hash: sha256.New()}
	if err := w.put(binary.LittleEndian.AppendUint32([]byte(magic), version)); err != nil {
		return err
	}
	if err := w.record(manifestTag, manifest); err != nil {
		return err
	}
	for _, image := range s.Images {
		if err := s.Image(image, w); err != nil {
			return err
		}
	}
	for position := s.From + 1; position <= s.Last; position++ {
		entry, err := s.Entry(position)
		if err == nil {
			err = w.record(entryTag, entry.Data, uint64(position), uint64(entry.Term))
		}
		if err != nil {
			return err
		}
	}
	if err := s.Streams(w); err != nil {
		return err
	}
	return w.record(endTag, w.hash.Sum(nil))
}

type writer struct {
	to     io.Writer
	hash   hash.Hash
	buffer []byte
}

func (w *writer) put(p []byte) error {
	w.hash.Write(p)
	_, err := w.to.Write(p)
	return err
}

// record puts the numbers before the bytes.
func (w *writer) record(tag byte, bytes []byte, numbers ...uint64) error {
	le := binary.LittleEndian
	b := le.AppendUint32(le.AppendUint32(append(w.buffer[:0], tag), uint32(8*len(numbers)+len(bytes))), 0)
	for _, number := range numbers {
		b = le.AppendUint64(b, number)
	}
	w.buffer = append(b, bytes...)
	le.PutUint32(w.buffer[5:], checksum(w.buffer))
	return w.put(w.buffer)
}

// Write adds to an image.
func (w *writer) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		part := p[n:min(n+partBytes, len(p))]
		err = w.record(imageTag, part)
		if err == nil {
			n += len(part)
		}
	}
	return n, err
}

func (w *writer) Stream(e stream.Extent) error {
	return w.record(streamTag, []byte(e.Name), e.Last, e.Gone, uint64(e.GoneTime))
}

func (w *writer) Chunk(chunk []byte) error { return w.record(chunkTag, chunk) }
