package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/measure"
)

// Save stores what write writes as the image at a position, durably, or stores nothing.
func (s *Store) Save(position lockstep.Position, write func(io.Writer) error) error {
	return s.save(position, write, "")
}

// Written counts the bytes that have gone into images, so it grows while one is in the making.
func (s *Store) Written() uint64 { return s.written.Load() }

// Writes counts the changes to the directory and its files.
func (s *Store) Writes() measure.WriteCounts { return s.writes.Read() }

// change counts one of those.
func (s *Store) change(do func() error) error {
	defer s.writes.End(s.writes.Begin())
	return do()
}

func (s *Store) remove(path string) error {
	return s.change(func() error { return s.options.FS.Remove(path) })
}

// Install stores an image that another node has taken, if the bytes match its digest.
func (s *Store) Install(image Image, from io.Reader) error {
	return s.save(image.Position, func(w io.Writer) error {
		_, err := io.CopyN(w, from, image.Bytes)
		return err
	}, image.Digest)
}

func (s *Store) save(position lockstep.Position, write func(io.Writer) error, wantDigest string) error {
	partial := fmt.Sprintf("%s.%d%s", s.Path(position), s.partials.Add(1), partialSuffix)
	// This also runs if write panics. After the rename there is nothing to remove.
	defer func() { _ = s.remove(partial) }()
	image, err := s.writeFile(partial, write)
	if err == nil && wantDigest != "" && image.Digest != wantDigest {
		err = ErrDamaged
	}
	if err == nil {
		image.Position = position
		err = s.add(image, partial)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", s.Path(position), err)
	}
	return nil
}

func (s *Store) writeFile(path string, write func(io.Writer) error) (image Image, err error) {
	begun := s.writes.Begin()
	file, err := s.options.FS.Create(path, vfs.WriteCategoryUnspecified)
	s.writes.End(begun)
	if err != nil {
		return Image{}, err
	}
	file = disk.Streaming(file)
	defer func() { err = errors.Join(err, file.Close()) }()
	hash := sha256.New()
	if err := write(io.MultiWriter(hash, &fileWriter{file: file, store: s})); err != nil {
		return Image{}, err
	}
	defer s.writes.End(s.writes.Begin())
	if err := file.Sync(); err != nil {
		return Image{}, err
	}
	info, err := file.Stat()
	if err != nil {
		return Image{}, err
	}
	return Image{Bytes: info.Size(), Digest: hex.EncodeToString(hash.Sum(nil))}, nil
}

// fileWriter keeps io.Writer's promise to leave the caller's bytes alone, which a vfs.File does not make.
type fileWriter struct {
	file    vfs.File
	scratch []byte
	store   *Store
}

func (w *fileWriter) Write(p []byte) (int, error) {
	w.scratch = append(w.scratch[:0], p...)
	w.store.written.Add(uint64(len(p)))
	defer w.store.writes.End(w.store.writes.Begin())
	return w.file.Write(w.scratch)
}
