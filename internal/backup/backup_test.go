package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// contents is a backup in memory.
type contents struct {
	manifest lockstep.Manifest
	images   [][]byte
	entries  []control.Entry
	// streams has a stream.Extent or a chunk for each record.
	streams []any
}

func (c *contents) Stream(e stream.Extent) error {
	c.streams = append(c.streams, e)
	return nil
}

func (c *contents) Chunk(chunk []byte) error {
	c.streams = append(c.streams, slices.Clone(chunk))
	return nil
}

func chunkOf(number uint64, entry lockstep.Position) []byte {
	var b stream.Builder
	b.Add(number, lockstep.CallPosition{Entry: entry, Index: 1}, 5, []byte("event"))
	return b.Finish(nil, "")[0].Chunk
}

func sample(imageBytes int) contents {
	c := contents{
		manifest: lockstep.Manifest{Cluster: "c", Incarnation: 9, Member: 1, Voters: 1, Term: 3, From: 4, Committed: 6, Last: 7, Published: 6},
		images:   [][]byte{bytes.Repeat([]byte("i"), imageBytes), []byte("newer")},
		entries:  []control.Entry{{Term: 2, Data: []byte("five")}, {Term: 3, Data: []byte{}}, {Term: 3, Data: []byte("seven")}},
		streams:  []any{stream.Extent{Name: "a", Last: 4, Gone: 2, GoneTime: 1}, chunkOf(3, 5), chunkOf(4, 6), stream.Extent{Name: "b", Last: 1, Gone: 1}},
	}
	for i, image := range c.images {
		c.manifest.Images = append(c.manifest.Images, lockstep.BackupImage{Position: lockstep.Position(4 + i), Bytes: int64(len(image)), Digest: fmt.Sprintf("%x", sha256.Sum256(image))})
	}
	return c
}

func (c *contents) encode(t testing.TB) []byte {
	var file bytes.Buffer
	require.NoError(t, Write(&file, Source{
		Manifest: c.manifest,
		Image: func(image lockstep.BackupImage, to io.Writer) error {
			_, err := to.Write(c.images[slices.Index(c.manifest.Images, image)])
			return err
		},
		Entry: func(position lockstep.Position) (control.Entry, error) {
			return c.entries[position-c.manifest.From-1], nil
		},
		Streams: func(to stream.Sink) (err error) {
			for _, record := range c.streams {
				if extent, ok := record.(stream.Extent); ok {
					err = errors.Join(err, to.Stream(extent))
				} else {
					err = errors.Join(err, to.Chunk(record.([]byte)))
				}
			}
			return err
		},
	}))
	return file.Bytes()
}

func decode(file []byte) (c contents, err error) {
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		return c, err
	}
	c.manifest = r.Manifest
	err = r.Images(func(_ lockstep.BackupImage, from io.Reader) error {
		image, err := io.ReadAll(from)
		c.images = append(c.images, image)
		return err
	})
	for position := r.From; position < r.Last && err == nil; position++ {
		var entry control.Entry
		entry, err = r.Entry()
		c.entries = append(c.entries, control.Entry{Term: entry.Term, Data: slices.Clone(entry.Data)})
	}
	if err == nil {
		_, err = r.Finish(&c)
	}
	return c, err
}

// split returns the header, each whole record, and whatever is left.
func split(file []byte) (parts [][]byte) {
	for size := len(magic) + 4; len(file) > 0; {
		size = min(size, len(file))
		parts, file = append(parts, file[:size]), file[size:]
		if len(file) >= recordHeader {
			size = recordHeader + int(binary.LittleEndian.Uint32(file[1:]))
		}
	}
	return parts
}

// reseal mends the records' checksums and, if asked, the SHA-256.
func reseal(file []byte, end bool) []byte {
	file = slices.Clone(file)
	offset := 0
	for i, record := range split(file) {
		if i > 0 && len(record) >= recordHeader {
			if sum := sha256.Sum256(file[:offset]); end && record[0] == endTag {
				copy(record[recordHeader:], sum[:])
			}
			binary.LittleEndian.PutUint32(record[5:], checksum(record))
		}
		offset += len(record)
	}
	return file
}

func verify(file []byte) error {
	_, err := Verify(bytes.NewReader(file))
	return err
}

func TestABackupReadsBackAsItWasWritten(t *testing.T) {
	want := sample(2*partBytes + 1)
	file := want.encode(t)
	got, err := decode(file)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	summary, err := Verify(iotest.HalfReader(bytes.NewReader(file)))
	require.NoError(t, err)
	sum := sha256.Sum256(file[:len(file)-recordHeader-sha256.Size])
	assert.Equal(t, lockstep.BackupInfo{Manifest: want.manifest, Bytes: int64(len(file)), Checksum: fmt.Sprintf("%x", sum), Streams: 2, Events: 2}, summary)
}

func TestEveryChangedByteAndEveryCutIsRefused(t *testing.T) {
	c := sample(10)
	file := c.encode(t)
	for i := range file {
		require.ErrorContains(t, verify(file[:i]), fmt.Sprintf("it is cut short after %d bytes", i))
		changed := slices.Clone(file)
		changed[i] ^= 1 << (i % 8)
		if err := verify(changed); i >= len(magic) && i < len(magic)+4 {
			require.ErrorContains(t, err, "and this build reads version 1")
		} else {
			require.ErrorIs(t, err, ErrDamaged, "byte %d", i)
		}
	}
	require.ErrorContains(t, verify(append(file, 0)), "bytes after its end")
	require.ErrorContains(t, verify([]byte("some other kind of file")), "may be no backup at all")
}

func TestRecordsThatAreMissingRepeatedOrMovedAreRefused(t *testing.T) {
	c := sample(10)
	parts := split(c.encode(t))
	for i := 1; i < len(parts); i++ {
		require.ErrorIs(t, verify(slices.Concat(slices.Delete(slices.Clone(parts), i, i+1)...)), ErrDamaged, "without record %d", i)
		require.ErrorIs(t, verify(slices.Concat(slices.Insert(slices.Clone(parts), i, parts[i])...)), ErrDamaged, "record %d twice", i)
		for j := 1; j < i; j++ {
			swapped := slices.Clone(parts)
			swapped[i], swapped[j] = swapped[j], swapped[i]
			require.ErrorIs(t, verify(slices.Concat(swapped...)), ErrDamaged, "records %d and %d swapped", i, j)
		}
	}
}

func TestARefusalNamesTheCause(t *testing.T) {
	c := sample(10)
	replace := func(old, with string) []byte { return bytes.Replace(c.encode(t), []byte(old), []byte(with), 1) }
	written := func(change func(*contents)) []byte {
		c := sample(10)
		change(&c)
		return c.encode(t)
	}
	for cause, file := range map[string][]byte{
		"the manifest fails its checksum":                      replace(`"c"`, `"d"`),
		"a part of the image at position 5 fails its checksum": replace("newer", "fewer"),
		"entry 7 fails its checksum":                           replace("seven", "sever"),
		"its SHA-256 is not that of what precedes":             reseal(replace("seven", "sever"), false),
		"the image at position 5 does not match its digest":    reseal(replace("newer", "fewer"), true),
		"it has no image at 3":                                 reseal(replace(`"from":4`, `"from":3`), true),
		"stands where entry 8 belongs":                         reseal(replace(`"last":7`, `"last":8`), true),
		"is longer than the manifest says":                     written(func(c *contents) { c.images[1] = []byte("longer") }),
		"entry 7 is of term 1":                                 written(func(c *contents) { c.entries[2].Term = 1 }),
		`stream "a": event 3 is missing`:                       written(func(c *contents) { c.streams = slices.Delete(c.streams, 1, 2) }),
		`stream "a": event 4 is missing`:                       written(func(c *contents) { c.streams = slices.Delete(c.streams, 2, 3) }),
		"events 4 to 4 are out of place":                       written(func(c *contents) { c.manifest.Published = 5 }),
		"a chunk of events is malformed":                       written(func(c *contents) { c.streams[1] = []byte("short") }),
		"has a bad name":                                       written(func(c *contents) { c.streams[3] = stream.Extent{Name: "b\x00"} }),
	} {
		err := verify(file)
		require.ErrorIs(t, err, ErrDamaged, cause)
		assert.ErrorContains(t, err, cause)
	}
}

func TestAFailureOfTheSourceIsNoDamage(t *testing.T) {
	c := sample(10)
	file, broken := c.encode(t), fmt.Errorf("the line broke: %w", io.ErrUnexpectedEOF)
	for i := range len(file) + 1 {
		_, err := Verify(io.MultiReader(bytes.NewReader(file[:i]), iotest.ErrReader(broken)))
		require.Equal(t, broken, err)
	}
}

func FuzzReader(f *testing.F) {
	c := sample(10)
	f.Add(c.encode(f))
	f.Add(append([]byte(magic), version, 0, 0, 0, manifestTag, 0xFF, 0xFF, 0xFF, 0x03, 0, 0, 0, 0))
	f.Fuzz(func(t *testing.T, file []byte) {
		for _, file := range [][]byte{file, reseal(file, true)} {
			var first contents
			var err error
			testkit.Bounded(t, 2*partBytes+256*len(file), func() { first, err = decode(file) })
			if err == nil {
				second, err := decode(first.encode(t))
				require.NoError(t, err)
				require.Equal(t, first.encode(t), second.encode(t))
			}
		}
	})
}
