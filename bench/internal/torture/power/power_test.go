package power

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPhaseWithoutACutIsAnError(t *testing.T) {
	var c Coverage
	for _, p := range phases {
		_, err := c.Report()
		require.ErrorContains(t, err, string(p))
		c.add([]injection{{harm: cutOne, site: site{phase: p}}})
	}
	_, err := c.Report()
	require.NoError(t, err)
}
