package main

import (
	"archive/zip"
	"bytes"
	"compress/bzip2"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Package cluster/internal/releasetests describes the archives.
func TestTheFileCommandsReadWhatAReleaseStored(t *testing.T) {
	t.Parallel()
	archives, err := filepath.Glob("../../cluster/internal/releasetests/testdata/*.zip.bz2")
	require.NoError(t, err)
	require.NotEmpty(t, archives)
	for _, path := range archives {
		root := unpackRelease(t, path)
		for name, source := range map[string]string{"stopped": "stopped/node-1", "killed": "killed/node-1", "backup": "backup"} {
			t.Run(filepath.Base(path)+"/"+name, func(t *testing.T) {
				t.Parallel()
				source := filepath.Join(root, source)
				for _, verb := range []string{"dump", "verify"} {
					released, err := os.ReadFile(filepath.Join(root, "printed", name+".log-"+verb))
					require.NoError(t, err)
					out, err := execute(t, "log", verb, source, "--json")
					require.NoError(t, err)
					want, got := jsonValues(t, string(released)), jsonValues(t, out)
					require.NotEmpty(t, want)
					require.Len(t, got, len(want))
					for i := range want {
						dropNewFields(got[i], want[i])
						require.Equal(t, want[i], got[i])
					}
				}
				out, err := execute(t, "snapshot", "verify", source)
				require.NoError(t, err, out)
				out, err = execute(t, "snapshot", "inspect", source, "--all")
				require.NoError(t, err)
				assert.Contains(t, out, "gateway")
			})
		}
	}
}

func unpackRelease(t *testing.T, path string) (root string) {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	plain, err := io.ReadAll(bzip2.NewReader(file))
	require.NoError(t, err)
	archive, err := zip.NewReader(bytes.NewReader(plain), int64(len(plain)))
	require.NoError(t, err)
	root = t.TempDir()
	require.NoError(t, os.CopyFS(root, archive))
	return root
}

func jsonValues(t *testing.T, text string) (values []any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	for decoder.More() {
		var value any
		require.NoError(t, decoder.Decode(&value))
		values = append(values, value)
	}
	return values
}

// dropNewFields removes from a decoded JSON value the fields that old lacks: a later build may print more.
func dropNewFields(value, old any) {
	switch value := value.(type) {
	case map[string]any:
		fields, _ := old.(map[string]any)
		for key := range value {
			if field, ok := fields[key]; ok {
				dropNewFields(value[key], field)
			} else {
				delete(value, key)
			}
		}
	case []any:
		items, _ := old.([]any)
		for i := range min(len(value), len(items)) {
			dropNewFields(value[i], items[i])
		}
	}
}
