package trading_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

func TestSymbols(t *testing.T) {
	for _, text := range []string{"a", "BRK.b", "BTC-USDT", "7203"} {
		symbol, err := trading.ParseSymbol(text)
		require.NoError(t, err)
		require.Equal(t, strings.ToUpper(text), symbol.String())
	}
	for _, text := range []string{"", "NINECHARS", "A/B", "A*", "-A", "A B", "A\x00", "A\x00B", "\x1b[2J", "É"} {
		_, err := trading.ParseSymbol(text)
		require.Error(t, err, "%q", text)
	}
}

func TestAccountNames(t *testing.T) {
	for _, name := range []string{"alice", "Acme Trading", "desk-7@acme.example", "spiffe://acme/gw", strings.Repeat("a", 64)} {
		require.NoError(t, trading.CheckAccountName(name))
	}
	for _, name := range []string{"", " a", "a ", "a,b", "Müller", `a"b`, "a\nb", "a\x1b[2J", "a\u202eb", "a\xff", "=1+1", "@a", "a*", "{principal}", strings.Repeat("a", 65)} {
		err := trading.CheckAccountName(name)
		require.Error(t, err, "%q", name)
		require.NotContains(t, err.Error(), "\x1b")
	}
}
