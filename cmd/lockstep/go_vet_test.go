//go:build long

package main

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/vet/vettest"
)

func TestGoVetFindsTheSame(t *testing.T) {
	if testing.Short() {
		t.Skip("go vet starts the tool once for each package that the services depend on")
	}
	self, err := os.Executable()
	require.NoError(t, err)
	command := exec.CommandContext(t.Context(), "go", "vet", "-vettool="+self, "./...")
	command.Dir = vettest.Module(t)
	output, err := command.CombinedOutput()
	assert.Error(t, err)
	assert.ElementsMatch(t, vettest.Wanted(t, command.Dir), printedFindings(string(output)), "%s", output)
}
