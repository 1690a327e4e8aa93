// Package vettest sets up the services in vet's testdata as a user's module.
package vettest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Module makes a module outside the checkout, and returns its directory. It needs only modules that Lockstep does.
func Module(t *testing.T) string {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}").Output()
	require.NoError(t, err)
	checkout, dir := strings.TrimSpace(string(output)), t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(checkout, "internal/vet/testdata"))))
	dir = filepath.Join(dir, "shop")

	const lockstep = "github.com/lockstep-rsm/lockstep"
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(checkout, name))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	edit := exec.CommandContext(t.Context(), "go", "mod", "edit", "-module=example.com/shop",
		"-require="+lockstep+"@v0.0.0", "-replace="+lockstep+"="+checkout,
		"-require=example.com/library@v0.0.0", "-replace=example.com/library=../library",
		"-require=github.com/golang/protobuf@v1.5.4", "-replace=github.com/golang/protobuf=../oldprotobuf",
		"-require=github.com/shopspring/decimal@v1.6.0", "-replace=github.com/shopspring/decimal=../decimal")
	edit.Dir = dir
	output, err = edit.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return dir
}

var want = regexp.MustCompile(`// want ([a-z-]+)(, below)?`)

// Wanted lists the findings that the module's comments ask for, as "file.go:line kind".
func Wanted(t *testing.T, dir string) (wanted []string) {
	files, err := filepath.Glob(filepath.Join(dir, "*", "*.go"))
	require.NoError(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		for i, line := range strings.Split(string(content), "\n") {
			if match := want.FindStringSubmatch(line); match != nil {
				if match[2] != "" {
					i++
				}
				wanted = append(wanted, fmt.Sprintf("%s:%d %s", filepath.Base(file), i+1, match[1]))
			}
		}
	}
	require.NotEmpty(t, wanted)
	return wanted
}
