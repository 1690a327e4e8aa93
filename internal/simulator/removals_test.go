//go:build removable_safeguards

package simulator

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/safeguard"
)

// The fsync and the commit bound are not here, since they are in the log, of which the simulator has only a model.
func TestARemovalIsCaught(t *testing.T) {
	for _, removal := range []struct {
		safeguard safeguard.Safeguard
		// checks are those that name the harm. Any other violation does not count.
		checks []check
	}{
		{safeguard.Fence, []check{checkTerms}},
		{safeguard.DuplicateCheck, []check{checkMessages}},
		// A client that has had a wrong reply is refused by the next leader, as one from another history.
		{safeguard.Confirmation, []check{checkReplies, checkTold}},
		{safeguard.Doubt, []check{checkAgreement}},
	} {
		t.Run(string(removal.safeguard), func(t *testing.T) {
			t.Cleanup(func() { require.NoError(t, safeguard.Remove("")) })
			require.NoError(t, safeguard.Remove(removal.safeguard))
			for seed := uint64(1); seed <= 500; seed++ {
				v := simulate(seed, nil).violation
				if v == nil || !slices.Contains(removal.checks, v.check) {
					continue
				}
				t.Logf("seed %d breaks the promise that %s: %s", seed, v.check, v.text)
				require.NoError(t, safeguard.Remove(""))
				require.Nil(t, simulate(seed, nil).violation, "the seed fails with the safeguard too")
				return
			}
			t.Fatal("no seed has noticed")
		})
	}
}
