package docs_test

import (
	"errors"
	"fmt"
	"go/build"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// TestEveryBlock gives each block the check that the package's comment names for its kind.
func TestEveryBlock(t *testing.T) {
	for _, p := range allPages(t) {
		for _, b := range p.blocks {
			t.Run(b.place, func(t *testing.T) { checkBlock(t, p, b) })
		}
	}
}

var (
	goKind   = regexp.MustCompile(`^go (\S+\.go)( save)?$`)
	saveKind = regexp.MustCompile(`^(?:go|csv) (\S+) save$`)
)

func (b block) runs() bool { return b.kind == "sh run" || b.kind == "sh demo" }

func checkBlock(t *testing.T, p page, b block) {
	require.NotEmpty(t, strings.TrimSpace(b.text))
	if saveKind.MatchString(b.kind) || b.kind == "text printed" {
		require.True(t, slices.ContainsFunc(p.blocks, block.runs), "the page has no script for this block")
	}
	switch b.kind {
	case "go":
		checkExcerpt(t, b.text, "docs/snippets_test.go", false)
	case "yaml node":
		loadNode(t, b.text)
	case "yaml client":
		_, err := client.LoadConfig(fileWith(t, b.text))
		require.NoError(t, err)
	case "yaml access":
		config := loadNode(t, "dir: data\ncluster: equities\ntls: {ca_file: ca.pem, cert_file: member.pem, key_file: member.key}\naccess:\n  "+strings.ReplaceAll(b.text, "\n", "\n  "))
		require.NotZero(t, config.Access)
	case "yaml kubernetes":
		checkManifest(t, b.text)
	case "yaml prometheus":
		require.NoError(t, yaml.Unmarshal([]byte(b.text), new(map[string]any)))
	case "env":
		checkEnvironment(t, b.text)
	case "sh", "sh run", "sh demo", "ini systemd", "text printed": // shell_test.go checks these
	case "text":
	default:
		if match := goKind.FindStringSubmatch(b.kind); match != nil {
			checkExcerpt(t, b.text, match[1], match[2] != "")
		} else {
			require.Regexp(t, saveKind, b.kind, "nothing checks a block of this kind; see doc.go")
		}
	}
}

// checkExcerpt requires the text to be consecutive lines of a file that "go test ./..." compiles, whatever their indentation.
func checkExcerpt(t *testing.T, text, path string, whole bool) {
	path = filepath.Join("..", path)
	compiled, err := build.Default.MatchFile(filepath.Split(path))
	require.NoError(t, err)
	require.True(t, compiled && !strings.Contains(path, "testdata"), "%s is not compiled", path)
	if whole {
		require.Equal(t, read(t, path), text)
		return
	}
	words := func(code string) string {
		var lines strings.Builder
		for line := range strings.Lines(code) {
			lines.WriteString("\n" + strings.Join(strings.Fields(line), " "))
		}
		return lines.String() + "\n"
	}
	if !strings.Contains(words(read(t, path)), words(text)) {
		t.Errorf("%s does not have these lines:\n%s", path, text)
	}
}

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func loadNode(t *testing.T, text string) cluster.Config {
	config, err := cluster.LoadConfig(fileWith(t, text))
	require.NoError(t, err)
	return config
}

func checkEnvironment(t *testing.T, text string) {
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		require.Regexp(t, "^LOCKSTEP_(NODE|CLIENT)_", name)
		t.Setenv(name, value)
	}
	_, err := cluster.LoadConfig("")
	require.NoError(t, err)
	_, err = client.LoadConfig("")
	require.NoError(t, err)
}

// checkManifest requires each pod of the StatefulSet to have its own id and key.
func checkManifest(t *testing.T, text string) {
	// Each of the manifest's objects adds its own fields.
	var manifest struct {
		Data map[string]string
		Spec struct {
			Replicas int
			Template struct {
				Spec struct {
					Containers []struct {
						Env []struct{ Name, Value string }
					}
				}
			}
		}
	}
	for objects := yaml.NewDecoder(strings.NewReader(text)); ; {
		err := objects.Decode(&manifest)
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
	}
	require.Equal(t, 3, manifest.Spec.Replicas)
	for ordinal := 1; ordinal <= manifest.Spec.Replicas; ordinal++ {
		index := strconv.Itoa(ordinal)
		for _, variable := range manifest.Spec.Template.Spec.Containers[0].Env {
			if variable.Value == "" {
				variable.Value = index
			}
			t.Setenv(variable.Name, strings.ReplaceAll(variable.Value, "$(LOCKSTEP_NODE_ID)", index))
		}
		config := loadNode(t, manifest.Data["node.yaml"])
		assert.EqualValues(t, ordinal, config.ID)
		assert.Equal(t, fmt.Sprintf("/tls/member-%d.key", ordinal), config.TLS.KeyFile)
	}
}
