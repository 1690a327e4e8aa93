package main

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/vet/vettest"
)

// TestMain lets the test binary stand in for lockstep as go vet's tool.
func TestMain(m *testing.M) {
	serveGoVet(os.Args[1:])
	m.Run()
}

func printedFindings(output string) (findings []string) {
	for _, match := range regexp.MustCompile(`(?m)(\w+\.go:\d+):\d+: .* \[([a-z-]+)\]$`).FindAllStringSubmatch(output, -1) {
		findings = append(findings, match[1]+" "+match[2])
	}
	return findings
}

func TestVetFailsOnlyOnAFinding(t *testing.T) {
	dir := vettest.Module(t)
	t.Chdir(dir)
	output, err := execute(t, "vet")
	assert.ErrorContains(t, err, "findings in faulty.Shop, ")
	assert.Equal(t, exitFinding, exitStatus(err))
	assert.ElementsMatch(t, vettest.Wanted(t, dir), printedFindings(output))
	assert.Contains(t, output, "\nledger/ledger.go:")

	output, err = execute(t, "vet", "./sound")
	require.NoError(t, err)
	assert.Equal(t, "no findings in sound.shop\n", output)
}
