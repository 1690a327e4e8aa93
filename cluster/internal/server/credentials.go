package server

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
)

const (
	expiryInterval = 5 * time.Second
	// expiryNotice is how long before its certificate expires a node starts to say so, once in each expiryReminder.
	expiryNotice   = 14 * 24 * time.Hour
	expiryReminder = time.Hour
)

// warnOfExpiry has the end of the node's certificate show in the log before it cuts the node off.
func (s *Server) warnOfExpiry(ctx context.Context) {
	var warnedAt time.Time
	for more := true; more; more = dial.Pause(ctx, expiryInterval) {
		switch expires := s.Keys.Expires(); {
		case time.Now().After(expires):
			s.warn("the node's certificate has expired, so its peers cut it off and no new connection works; renew it", "expired", expires)
		case time.Until(expires) < expiryNotice && time.Since(warnedAt) > expiryReminder:
			warnedAt = time.Now()
			s.Logger.Warn("the node's certificate expires soon; renew it", "expires", expires)
		}
	}
}
