package web

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/private"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const bobsToken, carolsToken = "bob-0123456789-abcdefghij", "carol-0123456789-abcdefghij"

// servePage lets bob and carol ask for one page. ask returns once it has the answer's status.
func servePage(t *testing.T, size int) (accessFile string, ask func(token string) (_ net.Conn, status string)) {
	file, logger := filepath.Join(t.TempDir(), "access.yaml"), slog.New(slog.DiscardHandler)
	require.NoError(t, private.Replace(file, fmt.Appendf(nil, "tokens: [{principal: bob, sha256: %s}, {principal: carol, sha256: %s}]",
		access.HashToken(bobsToken), access.HashToken(carolsToken))))
	guard, err := access.NewGuard(access.Config{Required: true, AccessFile: file, Logger: logger})
	require.NoError(t, err)
	network := testkit.NewMemoryNetwork(0)
	t.Cleanup(func() { network.Close() })
	address, err := network.Reserve(1)
	require.NoError(t, err)
	listener, err := network.Host(1).Listen(address)
	require.NoError(t, err)
	page := make([]byte, size)
	t.Cleanup(Serve(Config{
		Listener: listener, Address: address, Guard: guard, MaxUnauthenticated: accept.DefaultLimit, Logger: logger,
		Pages: map[string]Page{"/": func(w http.ResponseWriter, _ *http.Request, _ func(auth.Action) bool) { _, _ = w.Write(page) }},
	}).Close)
	return file, func(token string) (net.Conn, string) {
		conn, err := network.Host(testkit.Clients).Dial(t.Context(), address)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n\r\n", token)
		require.NoError(t, err)
		status := make([]byte, len("HTTP/1.1 200"))
		_, err = io.ReadFull(conn, status)
		require.NoError(t, err)
		return conn, string(status[len("HTTP/1.1 "):])
	}
}

// slowBytes is more than a connection takes while nobody reads.
const slowBytes = 4 << 20

func TestAnAnswerThatIsTakenSlowlyEndsWithItsToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, ask := servePage(t, slowBytes)
		conn, status := ask(bobsToken)
		require.Equal(t, "200", status)

		require.NoError(t, private.Replace(file, []byte("{}")))
		time.Sleep(5 * time.Second)
		got, _ := io.Copy(io.Discard, conn) // a reset will do as well
		assert.Less(t, got, int64(slowBytes))
	})
}

func TestAnswersThatOnePrincipalTakesSlowlyLeavePlacesForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, ask := servePage(t, slowBytes)
		statuses := map[string]int{}
		for range maxRequests {
			_, status := ask(bobsToken)
			statuses[status]++
		}
		assert.Equal(t, map[string]int{"200": 14, "503": 2}, statuses)
		_, status := ask(carolsToken)
		assert.Equal(t, "200", status)

		time.Sleep(writeTimeout + time.Second)
		_, status = ask(bobsToken)
		assert.Equal(t, "200", status, "its places have come back")
	})
}
