package venue

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

func TestRestoreRefusesWhatIsNotAWholeSnapshot(t *testing.T) {
	r := newRig(t)
	r.sliceOrders = 1
	r.send(alice, "new,1,buy,99,5,day", "new,2,buy,99,6,day", "cancel_all", "new,3,sell,101,7,day")
	good := snapshotOf(t, r.Venue)
	for length := range good {
		_, err := Restore(nil, bytes.NewReader(good[:length]))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF, "cut to %d bytes", length)
	}
	_, err := Restore(nil, bytes.NewReader(append(good, 0)))
	require.ErrorContains(t, err, "bytes follow its end")
	_, err = Restore(nil, strings.NewReader("\x08EXCHANGE\x02"))
	require.ErrorContains(t, err, `got "EXCHANGE" version 2`)
}

func TestSnapshotsPassOnIOErrors(t *testing.T) {
	r, w := io.Pipe()
	require.NoError(t, r.Close())
	require.ErrorIs(t, New(nil).WriteSnapshot(w), io.ErrClosedPipe)

	_, err := Restore(nil, io.MultiReader(bytes.NewReader(snapshotOf(t, New(nil))), iotest.ErrReader(io.ErrNoProgress)))
	require.ErrorIs(t, err, io.ErrNoProgress)
}

func TestASnapshotWithTooManyInstrumentsIsRefused(t *testing.T) {
	v := New(newRecorder())
	for len(v.instruments) <= MaxInstruments {
		v.addInstrument(trading.Demo)
	}
	var image bytes.Buffer
	require.NoError(t, v.WriteSnapshot(&image))
	_, err := Restore(newRecorder(), &image)
	require.ErrorContains(t, err, "1001 instruments")
}
