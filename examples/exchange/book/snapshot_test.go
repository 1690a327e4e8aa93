package book

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func snapshotOf(t *testing.T, b *Book) []byte {
	var out bytes.Buffer
	require.NoError(t, b.WriteSnapshot(&out))
	return out.Bytes()
}

func TestSnapshotDependsOnWhatRestsAndNotOnHistory(t *testing.T) {
	direct := bookOf(day(1, Buy, 99, 5), day(2, Buy, 98, 5), day(3, Buy, 97, 5), day(4, Sell, 101, 5))
	roundabout := bookOf(day(7, Sell, 90, 2), day(4, Sell, 101, 5), day(3, Buy, 97, 7), day(2, Buy, 98, 5), day(1, Buy, 99, 5))
	require.Equal(t, snapshotOf(t, direct), snapshotOf(t, roundabout))
}

func TestRestoreRefusesEveryCutAndEveryFlippedBit(t *testing.T) {
	good := snapshotOf(t, bookOf(day(1, Buy, 99, 5), day(2, Buy, 99, 6), day(3, Sell, 101, 7)))
	for length := range good {
		_, err := Restore(bytes.NewReader(good[:length]))
		require.ErrorIs(t, err, ErrDamaged, "cut to %d bytes", length)
	}
	for bit := range 8 * len(good) {
		bad := slices.Clone(good)
		bad[bit/8] ^= 1 << (bit % 8)
		_, err := Restore(bytes.NewReader(bad))
		require.Error(t, err, "bit %d", bit)
	}
	_, err := Restore(bytes.NewReader(append(good, 0)))
	require.ErrorIs(t, err, ErrDamaged)
}

func TestRestoreRefusesAnImpossibleBookWithAValidChecksum(t *testing.T) {
	const second = headerSize + recordSize
	for want, c := range map[string]struct {
		offset int
		value  byte
	}{
		"unknown side":             {second, 9},
		"already resting":          {second + 1, 1},
		"crosses":                  {second + 9, 99},
		"quantity is not positive": {second + 17, 0},
		"version 2":                {4, 2},
	} {
		snapshot := snapshotOf(t, bookOf(day(1, Buy, 99, 5), day(2, Sell, 101, 7)))
		body := snapshot[:len(snapshot)-4]
		body[c.offset] = c.value
		_, err := Restore(bytes.NewReader(binary.LittleEndian.AppendUint32(body, crc32.ChecksumIEEE(body))))
		require.ErrorContains(t, err, want)
	}
}

func TestSnapshotsPassOnIOErrors(t *testing.T) {
	r, w := io.Pipe()
	require.NoError(t, r.Close())
	require.ErrorIs(t, Empty().WriteSnapshot(w), io.ErrClosedPipe)

	_, err := Restore(io.MultiReader(bytes.NewReader(snapshotOf(t, Empty())), iotest.ErrReader(io.ErrNoProgress)))
	require.ErrorIs(t, err, io.ErrNoProgress)
}
