package lockstep_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// Effect knows the hooks by name, and takes a name that it does not know for a message's.
func TestEffectKnowsEveryHookThatCanBeSkipped(t *testing.T) {
	ofMessage := lockstep.Poison{Session: 1, Message: 1}.Effect()
	for _, hook := range []string{
		batch.HookInit, batch.HookOpen, batch.HookDisconnect, batch.HookResume, batch.HookTakeover, batch.HookClose,
		batch.HookTimer, batch.HookSelfMessage, batch.HookTerm, batch.HookAppVersion, batch.HookConfigChange,
	} {
		assert.NotEqual(t, ofMessage, lockstep.Poison{Hook: hook}.Effect(), hook)
	}
}
