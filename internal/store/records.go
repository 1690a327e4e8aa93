package store

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

const (
	copyName = "records"
	version  = 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// records is all that a store holds. It is replaced, never changed.
type records struct {
	// Store is random, and tells one store's files from another's.
	Store string `json:"store"`
	// Writes counts the changes, and so tells which of two copies is the later.
	Writes uint64                     `json:"writes"`
	Values map[string]json.RawMessage `json:"values"`
}

func newRecords() *records {
	return &records{Store: rand.Text(), Values: map[string]json.RawMessage{}}
}

func (r *records) with(key string, value json.RawMessage) *records {
	next := &records{Store: r.Store, Writes: r.Writes + 1, Values: maps.Clone(r.Values)}
	next.Values[key] = value
	return next
}

// encode gives a version byte, JSON, and a CRC-32C of both. The first and last keep their places in every version.
func (r *records) encode() ([]byte, error) {
	text, err := json.Marshal(r)
	data := append([]byte{version}, text...)
	return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, castagnoli)), err
}

func decode(data []byte, from string) (*records, error) {
	end := len(data) - crc32.Size
	if end < 1 || crc32.Checksum(data[:end], castagnoli) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, disk.Lostf("%s fails its checksum", from)
	}
	if data[0] != version {
		return nil, disk.Newer(from, int(data[0]), version)
	}
	r := newRecords()
	if err := json.Unmarshal(data[1:end], r); err != nil {
		return nil, disk.Lostf("%s: %w", from, err)
	}
	if r.Values == nil {
		return nil, disk.Lostf("%s holds no values", from)
	}
	return r, nil
}

func readCopy(files vfs.FS, path string) (*records, error) {
	data, err := disk.ReadFile(files, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err != nil {
		return nil, disk.Failedf("reading %s: %w", path, err)
	}
	return decode(data, path)
}

func writeCopy(files vfs.FS, path string, r *records) error {
	err := disk.Replace(files, path, func(w io.Writer) error {
		data, err := r.encode()
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	})
	if err != nil {
		return disk.Failedf("writing %s: %w", path, err)
	}
	return nil
}
