package client

import (
	"log/slog"
	"sync"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/spin"
)

// Shared lets many sessions, readers and watches behave as one client. Those whose configs hold the same Shared open
// at most 32 connections to one node at a time, so that after a failover their TLS handshakes do not all time out
// together. If their configs also agree in Cluster, Addresses, Lookup, CacheFile and TLS.CAFile, they keep one view
// of the cluster between them, at the cost of one poll.
//
// The zero value is ready to use, from any goroutine. It needs no closing: its work ends with its last user.
type Shared struct {
	limiter dial.Limiter
	spin    spin.Shared

	mu          sync.Mutex
	discoveries map[discoveryKey]*discovery
}

// processShared is for configs that name no Shared, as http.DefaultTransport is for requests. A program that writes
// each session's Config anew would otherwise poll the cluster once for each, and time out its own handshakes.
var processShared Shared

func (c Config) shared() *Shared {
	switch {
	case c.Shared != nil:
		return c.Shared
	case c.Dial != nil:
		return new(Shared)
	}
	return &processShared
}

// acquire returns the discovery of a config's cluster, and starts it if it has no other user. The caller joins it, and leaves it later.
func (s *Shared) acquire(config Config, logger *slog.Logger) *discovery {
	key := keyOf(config)
	s.mu.Lock()
	if s.discoveries == nil {
		s.discoveries = map[discoveryKey]*discovery{}
	}
	d := s.discoveries[key]
	if d == nil {
		d = newDiscovery(s, key, logger)
		s.discoveries[key] = d
	}
	d.users++
	s.mu.Unlock()
	d.starting.Do(func() { d.start(config) }) // outside the lock, since it reads a file
	return d
}

// release reports whether that was the discovery's last user.
func (s *Shared) release(d *discovery) (last bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d.users--
	if d.users == 0 {
		delete(s.discoveries, d.key)
	}
	return d.users == 0
}
