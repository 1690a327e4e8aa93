package lookuptest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// AddressServer serves a list, one address to a line.
type AddressServer struct {
	// URL is for lookup.url.
	URL string

	mu    sync.Mutex
	text  string
	mode  Mode
	asked int
}

// NewAddressServer starts a server that ends with the test.
func NewAddressServer(t testing.TB, addresses ...string) *AddressServer {
	a := new(AddressServer)
	a.Set(addresses...)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		a.asked++
		text, mode := a.text, a.mode
		a.mu.Unlock()
		switch mode {
		case Up:
			_, _ = io.WriteString(w, text)
		case Failing:
			w.WriteHeader(http.StatusServiceUnavailable)
		case Silent:
			select {
			case <-r.Context().Done():
			case <-t.Context().Done():
			}
		}
	}))
	t.Cleanup(server.Close)
	a.URL = server.URL + "/members"
	return a
}

// Set replaces the list.
func (a *AddressServer) Set(addresses ...string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.text = strings.Join(addresses, "\n") + "\n"
}

// SetMode holds for requests from now on.
func (a *AddressServer) SetMode(mode Mode) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mode = mode
}

// Asked counts the requests so far.
func (a *AddressServer) Asked() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.asked
}
