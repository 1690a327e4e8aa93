package web

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// isOwnHost guards against DNS rebinding. A site on the web can point a name of its own at loopback, and then read
// the answers in its visitor's browser; but it cannot make the browser send any Host other than that name.
func isOwnHost(asked, address string) bool {
	host := (&url.URL{Host: asked}).Hostname()
	_, err := netip.ParseAddr(host)
	return err == nil || strings.EqualFold(host, "localhost") || strings.EqualFold(host, (&url.URL{Host: address}).Hostname())
}

// admit returns the permit of a principal that may ask for the status, which the caller closes, or else the refusal.
func (s *Server) admit(request *http.Request, conn net.Conn, secured *pki.Conn) (permit *access.Permit, refusal *response) {
	credentials := auth.Credentials{Token: tokenOf(request), From: conn.RemoteAddr()}
	request.Header.Del("Authorization")
	var denial *access.Denial
	switch {
	case len(credentials.Token) > wire.MaxCredentialBytes:
		denial = &access.Denial{Text: "the token is too long"}
	case secured != nil:
		var err error
		if credentials.Certificate, err = secured.VerifyClient(); err != nil {
			denial = &access.Denial{Text: err.Error()}
		}
	case credentials.Token != "" && accept.BeyondLoopback(credentials.From):
		denial = &access.Denial{Text: "a token is not taken without TLS beyond loopback"}
	}
	// A browser always comes with nothing first, which is not worth a warning.
	noCredentials := denial == nil && credentials.Token == "" && credentials.Certificate == nil
	if denial == nil {
		cut := func(*access.Denial) { _ = conn.Close() }
		permit, denial = s.register.Admit(s.ctx, access.Connection{TLS: secured, Credentials: credentials, Cut: cut}, func() {})
	}
	if denial != nil {
		if !noCredentials || denial.Temporary {
			s.warn(conn, denial)
		}
		return nil, refuse(http.StatusUnauthorized, denial).with("WWW-Authenticate", `Basic realm="Lockstep: any name, and a token as the password"`)
	}
	if denial := s.authorize(permit, auth.ActionStatus); denial != nil {
		permit.Close()
		s.warn(conn, denial)
		return nil, refuse(http.StatusForbidden, denial)
	}
	return permit, nil
}

// tokenOf also takes a password, since that is all that a browser can ask its user for.
func tokenOf(request *http.Request) auth.Secret {
	if _, password, ok := request.BasicAuth(); ok {
		return auth.Secret(password)
	}
	if scheme, token, _ := strings.Cut(request.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return auth.Secret(strings.TrimSpace(token))
	}
	return ""
}

func (s *Server) authorize(permit *access.Permit, action auth.Action) *access.Denial {
	return permit.Authorize(s.ctx, auth.Request{Action: action}, func() {})
}

func (s *Server) warn(conn net.Conn, denial *access.Denial) {
	s.warnings.Log(s.config.Logger, "refused an HTTP request", "from", conn.RemoteAddr().String(), "reason", denial.Text, "detail", denial.Detail)
}

func refuse(status int, denial *access.Denial) *response {
	if denial.Temporary {
		status = http.StatusServiceUnavailable
	}
	return text(status, denial.Text)
}
