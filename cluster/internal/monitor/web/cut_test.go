package web

import (
	"fmt"
	"io"
	"log/slog"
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

func TestAnAnswerThatIsTakenSlowlyEndsWithItsToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const token, size = "bob-0123456789-abcdefghij", 4 << 20
		file, logger := filepath.Join(t.TempDir(), "access.yaml"), slog.New(slog.DiscardHandler)
		require.NoError(t, private.Replace(file, fmt.Appendf(nil, "tokens: [{principal: bob, sha256: %s}]", access.HashToken(token))))
		guard, err := access.NewGuard(access.Config{Required: true, AccessFile: file, Logger: logger})
		require.NoError(t, err)
		network := testkit.NewMemoryNetwork(0)
		defer network.Close()
		address, err := network.Reserve(1)
		require.NoError(t, err)
		listener, err := network.Host(1).Listen(address)
		require.NoError(t, err)
		defer Serve(Config{
			Listener: listener, Address: address, Guard: guard, MaxUnauthenticated: accept.DefaultLimit, Logger: logger,
			Pages: map[string]Page{"/": func(w http.ResponseWriter, _ *http.Request, _ func(auth.Action) bool) {
				_, _ = w.Write(make([]byte, size))
			}},
		}).Close()
		conn, err := network.Host(testkit.Clients).Dial(t.Context(), address)
		require.NoError(t, err)
		defer conn.Close()
		_, err = fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n\r\n", token)
		require.NoError(t, err)
		status := make([]byte, len("HTTP/1.1 200"))
		_, err = io.ReadFull(conn, status)
		require.NoError(t, err)
		require.Equal(t, "HTTP/1.1 200", string(status))

		require.NoError(t, private.Replace(file, []byte("{}")))
		time.Sleep(5 * time.Second)
		got, _ := io.Copy(io.Discard, conn) // a reset will do as well
		assert.Less(t, got, int64(size))
	})
}
