package measure

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestQuantilesComeFromWhatWasAddedSinceAReading(t *testing.T) {
	var h Histogram
	h.Add(time.Hour)
	earlier := h.Read()
	longest, _ := earlier.Quantile(0.5)
	require.Equal(t, 100*time.Second, longest)
	_, timed := h.Read().After(earlier).Quantile(0.5)
	require.False(t, timed)

	for i := range 1000 {
		h.Add(time.Duration(i+1) * time.Millisecond)
	}
	times := h.Read().After(earlier)
	require.EqualValues(t, 1000, times.Count())
	require.Equal(t, 500500*time.Millisecond, times.Sum)
	for _, q := range []float64{0.05, 0.5, 0.99, 1} {
		got, _ := times.Quantile(q)
		require.InDelta(t, q, got.Seconds(), 1e-6)
	}
}

func TestTimingAnEntryAllocatesNothing(t *testing.T) {
	var a Agent
	require.Zero(t, testing.AllocsPerRun(100, func() { a.Begin(); a.EndEntry(3) }))
	require.EqualValues(t, 303, a.Messages.Load())
}
