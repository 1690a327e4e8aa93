package image

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

var testHeader = Header{Cluster: ids.Cluster{Name: "test", Incarnation: 2}, Position: 3, AppVersion: 4}

func write(t *testing.T, service []byte, pieceBytes int) []byte {
	var file bytes.Buffer
	w := NewWriter(&file, testHeader)
	w.Begin(Agent)
	w.Begin(Service)
	for piece := range slices.Chunk(service, pieceBytes) {
		_, _ = w.Write(piece)
	}
	require.NoError(t, w.Close())
	return file.Bytes()
}

func read(file []byte) ([]byte, error) {
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	for _, s := range []Section{Agent, Service} {
		if err := r.Begin(s); err != nil {
			return nil, err
		}
	}
	service, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	return service, r.Finish()
}

func TestEqualSectionsMakeEqualFilesThatReadBack(t *testing.T) {
	for _, size := range []int{0, 1, chunkBytes - 1, chunkBytes, chunkBytes + 1, 3 * chunkBytes} {
		service := bytes.Repeat([]byte("abcdefg"), size)[:size]
		file := write(t, service, 1000)
		require.Equal(t, file, write(t, service, 1<<30))
		got, err := read(file)
		require.NoError(t, err)
		require.Equal(t, service, got)

		r, err := NewReader(bytes.NewReader(file))
		require.NoError(t, err)
		assert.Equal(t, testHeader, r.Header)
	}
}

func TestAMissingChunkShows(t *testing.T) {
	file := write(t, make([]byte, 3*chunkBytes), 1<<30)
	end := len(file) - chunkHeader
	_, err := read(slices.Delete(file, end-chunkHeader-chunkBytes, end))
	assert.ErrorContains(t, err, "checksum")
}

func TestANewerVersionIsNamed(t *testing.T) {
	file := write(t, nil, 1)
	file[len(magic)]++
	_, err := read(file)
	assert.ErrorContains(t, err, "format version 2")
}

type failsOnce struct{ writes int }

func (f *failsOnce) Write(p []byte) (int, error) {
	f.writes++
	if f.writes == 3 {
		return 0, io.ErrShortWrite
	}
	return len(p), nil
}

func TestAWriteErrorThatTheServiceIgnoresStillFailsTheImage(t *testing.T) {
	w := NewWriter(&failsOnce{}, testHeader)
	w.Begin(Service)
	_, _ = w.Write(make([]byte, 3*chunkBytes))
	assert.ErrorIs(t, w.Close(), io.ErrShortWrite)
}
