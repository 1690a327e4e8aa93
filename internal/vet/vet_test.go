package vet

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/vet/vettest"
)

func TestFindsWhatIsMarkedAndNothingElse(t *testing.T) {
	dir := vettest.Module(t)
	report, err := Check(t.Context(), dir, "./...")
	require.NoError(t, err)
	var got []string
	for _, f := range report.Findings {
		got = append(got, fmt.Sprintf("%s:%d %s", filepath.Base(f.Position.Filename), f.Position.Line, f.Kind))
	}
	assert.ElementsMatch(t, vettest.Wanted(t, dir), got)
	assert.Equal(t, []string{
		"faulty.Shop", "faulty.generic", "faulty.wrapper", "faultylibs.accounts", "faultylibs.messages",
		"observed.shop", "sound.shop", "soundlibs.accounts", "soundlibs.messages",
	}, report.Services)

	chain := regexp.MustCompile(`time.Now, in library.now, uses this machine's clock \[clock\]
	from faulty.Shop.OnInit \(faulty.go:\d+\)
	  -> library.Stamp \(library.go:\d+\)
	  -> library.now \(library.go:\d+\)
	remedy: use Cluster.Time`)
	assert.Regexp(t, chain, fmt.Sprint(report.Findings))
}

func TestRefusesWhatItCannotCheck(t *testing.T) {
	dir := vettest.Module(t)
	_, err := Check(t.Context(), dir, "./ledger")
	assert.ErrorContains(t, err, "no type in ./ledger implements service.ClusteredService")

	_, err = Check(t.Context(), dir, "./missing")
	assert.ErrorContains(t, err, "missing")

	require.NoError(t, os.WriteFile(filepath.Join(dir, "ledger", "broken.go"), []byte("package ledger\nvar _ = nowhere\n"), 0o600))
	_, err = Check(t.Context(), dir, "./sound")
	assert.ErrorContains(t, err, "do not compile")
	assert.ErrorContains(t, err, "undefined: nowhere")
}

func TestEveryKindIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/vet.md")
	require.NoError(t, err)
	for _, k := range kinds {
		assert.Contains(t, string(manual), "| `"+k.name+"` |")
	}
}
