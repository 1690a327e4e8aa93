package datadir

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheGateStoresOnlyAWholeImage(t *testing.T) {
	var gate ImageGate
	var file bytes.Buffer
	var results []error
	store := func(write func(io.Writer) error) error {
		file.Reset()
		results = append(results, write(&file))
		return results[len(results)-1]
	}
	content := bytes.Repeat([]byte("image"), gateBufferBytes)
	require.NoError(t, gate.Save(store, func(w io.Writer) error { _, err := w.Write(content); return err }))
	require.True(t, bytes.Equal(content, file.Bytes()))
	require.ErrorIs(t, gate.Save(store, func(io.Writer) error { return io.EOF }), io.EOF)

	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = gate.Save(store, func(io.Writer) error { runtime.Goexit(); return nil })
	}()
	<-exited
	require.False(t, gate.Busy())
	gate.Close()
	require.ErrorIs(t, gate.Save(store, func(io.Writer) error { return nil }), errCutOff)
	require.Len(t, results, 3)
	require.ErrorIs(t, results[2], errCutOff)
}

func TestAFailureOfTheDiskReachesTheHookAndItsCaller(t *testing.T) {
	var gate ImageGate
	full := errors.New("the disk is full")
	var seen error
	err := gate.Save(func(func(io.Writer) error) error { return full }, func(w io.Writer) error {
		_, seen = w.Write([]byte("image"))
		return nil
	})
	require.ErrorIs(t, seen, full)
	require.ErrorIs(t, err, full)
}
