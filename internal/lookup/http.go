package lookup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/lockstep-rsm/lockstep"
)

// addressServer is asked directly, on a connection that lasts for one answer.
type addressServer struct {
	url    string
	client http.Client
}

func newAddressServer(s lockstep.Lookup, connect func(context.Context, string) (net.Conn, error)) *addressServer {
	dialContext := NewDialer(s, readTimeout/2).DialContext
	if connect != nil {
		dialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, readTimeout/2)
			defer cancel()
			return connect(ctx, address)
		}
	}
	return &addressServer{url: s.URL, client: http.Client{
		Transport: &http.Transport{
			DialContext: dialContext, TLSHandshakeTimeout: readTimeout,
			DisableKeepAlives: true, MaxResponseHeaderBytes: maxTextBytes,
		},
		// Only the server that the config names is ever asked.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// name leaves out the parts of the URL that may hold a secret.
func (a *addressServer) name() string {
	u, _ := url.Parse(a.url) // it has been validated
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

func (a *addressServer) read(ctx context.Context, before []string) ([]string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.url, nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	response, err := a.client.Do(request)
	if err != nil {
		return nil, withoutURL(err)
	}
	defer response.Body.Close()
	if code := response.StatusCode; code != http.StatusOK {
		return nil, fmt.Errorf("it answered %d %s, where only 200 will do", code, http.StatusText(code))
	}
	text, err := io.ReadAll(io.LimitReader(response.Body, maxTextBytes+1))
	if err != nil {
		return nil, fmt.Errorf("its answer broke off: %w", err)
	}
	return parse(text, before)
}

func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
