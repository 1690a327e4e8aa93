package housekeeping

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

func TestAProbationThatIsCutShortGoesOnAtTheNextStart(t *testing.T) {
	records, images := openImages(t)
	now := time.Now()
	save := func(position lockstep.Position) {
		require.NoError(t, images.Save(position, func(io.Writer) error { return nil }))
	}
	start := func() *Probation {
		p, err := BeginProbation(records, images, now)
		require.NoError(t, err)
		return p
	}
	save(10)
	p := start()
	assert.False(t, p.keepsFiles(false, now), "no image has been taken on probation")
	save(20)
	save(30)
	assert.True(t, p.keepsFiles(false, now))

	p = start()
	assert.True(t, p.keepsFiles(false, now), "the images of the run before are still unproven")
	require.NoError(t, p.WithdrawImages(20))
	assert.Equal(t, lockstep.Position(20), images.Newest().Position, "the one that Raft's snapshot covers stays")
	assert.False(t, p.keepsFiles(true, now))
	require.NoError(t, p.WithdrawImages(0))
	assert.Len(t, images.List(), 2, "once it has ended, none is withdrawn")

	p = start()
	save(40)
	assert.True(t, p.keepsFiles(false, now.Add(maxProbation)))
	assert.False(t, p.keepsFiles(false, now.Add(maxProbation+1)))
}
