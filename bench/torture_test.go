package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTortureIsSurvived(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"--seed 3 --duration 4s":        "1 of 1 seeds passed",
		"--simulate --seed 3 --seeds 2": "times as fast as real time",
		"--seed 1 --power-cuts 18":      "were recovered from",
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			output, err := execute(t, append(strings.Fields("torture "+line), "--dir", dir)...)
			require.NoError(t, err, output)
			require.Contains(t, output, want)
			left, err := os.ReadDir(dir)
			require.NoError(t, err)
			require.Empty(t, left)
		})
	}
}

func TestAViolationFailsTheTortureAndKeepsTheEvidence(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"--simulate=false", "--simulate"} {
		dir := t.TempDir()
		output, err := execute(t, "torture", "--seed", "7", "--patience", "1ns", "--dir", dir, mode)
		require.ErrorContains(t, err, "these seeds failed: [7]")
		require.Contains(t, output, "violation of resumes")
		require.Contains(t, output, "violation of work")

		kept, err := filepath.Glob(filepath.Join(dir, "*"))
		require.NoError(t, err)
		require.Len(t, kept, 1)
		require.Contains(t, output, kept[0])
		require.FileExists(t, filepath.Join(kept[0], "history"))
		require.DirExists(t, filepath.Join(kept[0], "node-1"))
	}
}

func TestTortureRefusesBadFlags(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"--faults meteor":              `no fault "meteor"`,
		"--faults power-cut":           "needs a simulation",
		"--simulate --without doubt":   "only a build with the tag",
		"--seeds 0":                    "--seeds must be positive",
		"--power-cuts 0":               "--power-cuts must be positive",
		"--power-cuts 9 --duration 1s": "none of the others",
		"--dir /no/such/dir":           "no such file",
	} {
		_, err := execute(t, strings.Fields("torture "+line)...)
		require.ErrorContains(t, err, want, line)
	}
}
