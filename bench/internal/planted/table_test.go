package planted

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/vet"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/servicetest"
)

// claim is a row of the table. Vet is the kind of finding, or empty.
type claim struct {
	name, vet                 string
	servicetest, live, replay bool
}

var row = regexp.MustCompile("(?m)^\\|[^|]+\\| `(\\w+)` \\| (?:-|`([a-z-]+)`) \\| (yes|-) \\| (yes|-) \\| (yes|-) \\|$")

func claims(t *testing.T) (table []claim) {
	page, err := os.ReadFile("../../../docs/determinism.md")
	require.NoError(t, err)
	for _, cells := range row.FindAllStringSubmatch(string(page), -1) {
		table = append(table, claim{cells[1], cells[2], cells[3] == "yes", cells[4] == "yes", cells[5] == "yes"})
	}
	return table
}

// subjects are the services that a tool is said to catch, and the sound one, which it must pass.
func subjects(t *testing.T, claimed func(claim) bool) []string {
	names := []string{Sound}
	for _, c := range claims(t) {
		if claimed(c) {
			names = append(names, c.name)
		}
	}
	return names
}

func TestEveryBugIsInTheTableAndIsCaught(t *testing.T) {
	all := slices.Collect(maps.Keys(Factories("")))
	require.ElementsMatch(t, all, subjects(t, func(c claim) bool { return c.vet != "" || c.servicetest || c.live || c.replay }))
}

func TestVet(t *testing.T) {
	report, err := vet.Check(t.Context(), ".", ".")
	require.NoError(t, err)
	found, claimed := map[string]bool{}, map[string]bool{}
	for _, f := range report.Findings {
		require.NotEmpty(t, f.Chain, "%v", f)
		found[strings.Split(f.Chain[0], ".")[1]+" "+f.Kind] = true
	}
	for _, c := range claims(t) {
		if c.vet != "" {
			claimed[c.name+" "+c.vet] = true
		}
	}
	assert.Contains(t, report.Services, "planted."+Sound)
	assert.Equal(t, claimed, found, "%v", report.Findings)
}

// verdict takes servicetest's failure in place of the test.
type verdict struct{ failure string }

func (*verdict) Helper() {}

func (v *verdict) Fatalf(format string, args ...any) {
	v.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestServicetest(t *testing.T) {
	for _, name := range subjects(t, func(c claim) bool { return c.servicetest }) {
		v, done := new(verdict), make(chan struct{})
		go func() {
			defer close(done)
			c := servicetest.Start(v, Factories("")[name], servicetest.Options{})
			s := c.Open(servicetest.Client{})
			for range messages {
				s.Call(message)
				_, _ = c.Query(service.Query{})
			}
			c.Restart(0)
		}()
		<-done
		t.Logf("%s: %.400s", name, v.failure)
		assert.Equal(t, name != Sound, v.failure != "", name)
	}
}
