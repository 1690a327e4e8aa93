package handover

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPreferredMemberThatKeepsFailingWaitsEverLonger(t *testing.T) {
	var p preference
	wait := func() (looks int) {
		for looks = 1; !p.sawFit(true); looks++ {
			p.sawLeader(false)
		}
		return looks
	}
	lead := func(looks int) {
		for range looks {
			p.sawLeader(true)
		}
		p.sawLeader(false)
	}
	for range 10 * steadyLooks {
		require.False(t, p.sawFit(true) || p.sawFit(false), "it comes and goes")
	}
	var waits []int
	for range 9 {
		waits = append(waits, wait())
		lead(settledLooks - 1)
	}
	assert.Equal(t, []int{10, 20, 40, 80, 160, 320, 640, 1280, 1280}, waits)
	lead(settledLooks)
	assert.Equal(t, steadyLooks, wait())
}
