package removal

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// The removals themselves take a minute of building, and are a step of their own in CI.
func TestEveryPatchStillApplies(t *testing.T) {
	root, err := sourceRoot(t.Context())
	require.NoError(t, err)
	for _, r := range removals {
		_, err := r.apply(root)
		require.NoError(t, err, r.name)
	}

	_, err = removal{patches: []patch{{"go.mod", "no such text", ""}}}.apply(root)
	require.ErrorContains(t, err, "no longer applies")
}
