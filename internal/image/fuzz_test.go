package image

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

type contents struct {
	header   Header
	sections [2][]byte
}

func (c contents) encode(t testing.TB) []byte {
	var file bytes.Buffer
	w := NewWriter(&file, c.header)
	for i, section := range c.sections {
		w.Begin(Agent + Section(i))
		_, _ = w.Write(section)
	}
	require.NoError(t, w.Close())
	return file.Bytes()
}

func decodeContents(file []byte) (c contents, err error) {
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		return c, err
	}
	c.header = r.Header
	for i := range c.sections {
		if err := r.Begin(Agent + Section(i)); err != nil {
			return c, err
		}
		if c.sections[i], err = io.ReadAll(r); err != nil {
			return c, err
		}
	}
	return c, r.Finish()
}

func repairChecksums(file []byte) {
	crc := uint32(0)
	for rest := file[min(len(file), len(magic)+1):]; len(rest) >= chunkHeader; {
		size := chunkHeader + int64(binary.LittleEndian.Uint32(rest[1:]))
		if size > int64(len(rest)) {
			return
		}
		crc = checksum(crc, rest[:size])
		binary.LittleEndian.PutUint32(rest[5:], crc)
		rest = rest[size:]
	}
}

func FuzzReader(f *testing.F) {
	whole := contents{Header{Cluster: ids.Cluster{Name: "c", Incarnation: 1}, Position: 2, AppVersion: 3}, [2][]byte{[]byte("agent"), []byte("service")}}
	f.Add(whole.encode(f))
	f.Add(contents{}.encode(f))
	f.Add(append([]byte(magic), version, byte(header), 0xFF, 0xFF, 0xFF, 0x7F, 0, 0, 0, 0))
	f.Fuzz(func(t *testing.T, file []byte) {
		repaired := slices.Clone(file)
		repairChecksums(repaired)
		for _, file := range [][]byte{file, repaired} {
			var first contents
			var err error
			testkit.Bounded(t, 2*chunkBytes+8*len(file), func() { first, err = decodeContents(file) })
			if err == nil {
				second, err := decodeContents(first.encode(t))
				require.NoError(t, err)
				require.Equal(t, first, second)
			}
		}
	})
}
