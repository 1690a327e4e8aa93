package peers

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDecodeResult(t *testing.T) {
	result, err := decodeResult(`{"messages":100,"elapsed_ns":1500000000,"latency":[[500000,99],[9000000000000000,1]]}`)
	require.NoError(t, err)
	require.EqualValues(t, 100, result.Messages)
	require.Equal(t, 1500*time.Millisecond, result.Elapsed)
	require.EqualValues(t, 100, result.Latency.TotalCount())
	require.InEpsilon(t, 500_000, result.Latency.ValueAtQuantile(50), 0.001)
	require.InEpsilon(t, int64(maxLatency), result.Latency.Max(), 0.001, "an absurd latency is capped, not dropped")
}

func TestDecodeResultRejectsNonsense(t *testing.T) {
	for _, text := range []string{
		``,
		`{"messages":1,"elapsed_ns":1,"latency":[[1,`,
		`{"messages":1}`,
		`{"elapsed_ns":1,"latency":[[-1,1]]}`,
		`{"elapsed_ns":1,"latency":[[1,-1]]}`,
	} {
		_, err := decodeResult(text)
		require.Error(t, err, text)
	}
}

func TestTrialsBeyondTheClientsLimitsAreRefused(t *testing.T) {
	for want, trial := range map[string]Trial{
		"payload of 7 bytes":     {PayloadBytes: 7, InFlight: 1, Duration: 1},
		"payload of 16385 bytes": {PayloadBytes: 16385, InFlight: 1, Duration: 1},
		"65537 in flight":        {PayloadBytes: 64, InFlight: 65537, Duration: 1},
		"open loop at 0":         {PayloadBytes: 64, Duration: 1},
		"positive duration":      {PayloadBytes: 64, Rate: 1},
	} {
		require.ErrorContains(t, trial.validate(), want)
	}
}
