package testkit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAGoroutineThatIsLeftBehindIsReported(t *testing.T) {
	elapsed, leaked := Simulate(t, time.Hour, func(*testing.T) {
		time.Sleep(time.Minute)
		go func() { select {} }()
	})
	require.Equal(t, time.Minute, elapsed)
	require.Contains(t, leaked, "select (no cases)")
}
