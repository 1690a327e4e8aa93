package access

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// A file is refused in one line that names it. Otherwise it grants nothing to a principal that no rule lists, nor
// takes a token whose hash it lacks.
func FuzzAccessFile(f *testing.F) {
	const token = "0123456789abcdefghij"
	f.Add("tokens: [{principal: bob, sha256: "+HashToken(token)+", admin: true}]\nrevoked: ['3F:A2']\n", "bob", "s")
	f.Add("streams:\n  - {principals: ['*'], read: [trades, 'fills/{principal}/*']}\n", "al", "fills/al/1")
	f.Add("config: &r [{principals: [bob], read: ['*']}]\nstreams: *r\n", "eve", "band/a")
	f.Add("streams: [{principals: [\"a\\n\"], read: ['{x']}]\n", "a", "b")
	f.Add("\"\\e[2J\": 1\n", "a", "b")
	path := filepath.Join(f.TempDir(), "access.yaml")
	f.Fuzz(func(t *testing.T, text, principal, name string) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		var guard *Guard
		var err error
		testkit.Bounded(t, 2000*len(text), func() {
			guard, err = NewGuard(Config{Required: true, AccessFile: path, Logger: slog.New(slog.DiscardHandler)})
		})
		if err != nil {
			require.ErrorContains(t, err, path)
			require.False(t, strings.ContainsFunc(err.Error(), unicode.IsControl), "%q", err)
			return
		}
		lists := func(rule auth.StreamRule) bool {
			return slices.Contains(rule.Principals, principal) || slices.Contains(rule.Principals, wildcard)
		}
		for action, rules := range map[auth.Action][]auth.StreamRule{auth.ActionSubscribe: guard.rules().streams, auth.ActionReadConfig: guard.rules().config} {
			denial := guard.Authorize(t.Context(), auth.Request{Principal: auth.Principal{Name: principal}, Action: action, Stream: name, Value: name}, nil)
			require.True(t, denial != nil || slices.ContainsFunc(rules, lists), action)
		}
		_, denial := guard.Authenticate(t.Context(), auth.Credentials{Token: token + "-unlisted"}, nil)
		require.NotNil(t, denial)
	})
}
