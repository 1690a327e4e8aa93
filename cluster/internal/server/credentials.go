package server

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
)

const (
	// credentialsInterval is how often the files are looked at if no connection prompts it.
	credentialsInterval = 5 * time.Second
	// expiryNotice is how long before its certificate expires a node starts to say so, once in each expiryReminder.
	expiryNotice   = 14 * 24 * time.Hour
	expiryReminder = time.Hour
)

// watchCredentials has a changed file, and a certificate near its end, show in the log before a client meets them.
func (s *Server) watchCredentials(ctx context.Context) {
	var warnedAt time.Time
	for more := true; more; more = dial.Pause(ctx, credentialsInterval) {
		s.Guard.Refresh()
		if s.Keys == nil {
			continue
		}
		switch expires := s.Keys.Expires(); {
		case time.Now().After(expires):
			s.warn("the node's certificate has expired, so no new connection works; renew it", "expired", expires)
		case time.Until(expires) < expiryNotice && time.Since(warnedAt) > expiryReminder:
			warnedAt = time.Now()
			s.Logger.Warn("the node's certificate expires soon; renew it", "expires", expires)
		}
	}
}
