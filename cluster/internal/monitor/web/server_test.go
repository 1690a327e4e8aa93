package web

import (
	"log/slog"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/access"
)

func TestAPageThatPanicsFailsOnlyItsRequest(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().String()
	s := Serve(Config{
		Listener: listener, Address: address, Guard: new(access.Guard), MaxUnauthenticated: accept.DefaultLimit, Logger: slog.New(slog.DiscardHandler),
		Pages: map[string]Page{"/": func(http.ResponseWriter, *http.Request, func(auth.Action) bool) { panic("a bug in a page") }},
	})
	defer s.Close()
	for range maxRequests + 1 {
		response, err := http.Get("http://" + address)
		require.NoError(t, err)
		assert.Equal(t, http.StatusInternalServerError, response.StatusCode)
		require.NoError(t, response.Body.Close())
	}
}
