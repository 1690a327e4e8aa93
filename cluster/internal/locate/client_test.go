package locate

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/internal/dial"
)

// A node on an empty directory waits for its seeds, unless one has refused it.
func TestWhatIsNoNodeAtAllHasNotRefused(t *testing.T) {
	assert.ErrorIs(t, &askError{err: fmt.Errorf("%w: a bad certificate", dial.ErrUntrusted)}, ErrRefused)
	assert.NotErrorIs(t, &askError{err: fmt.Errorf("%w: %w", dial.ErrUntrusted, dial.ErrNotANode)}, ErrRefused)
}
