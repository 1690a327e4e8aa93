package monitor

import (
	"fmt"
	"net/http"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/cluster/internal/monitor/web"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// Expose puts the node on its registry and its HTTP port, if it has them and is not there yet. The cluster's name is
// in the label of every metric, so a joiner that was exposed before a seed had told it the name is exposed anew.
func (m *Monitor) Expose(cluster string, keys *pki.Keys, guard *access.Guard) error {
	c := m.config
	if cluster != m.exposedAs {
		m.Withdraw()
		m.exposedAs = cluster
	}
	if (c.Registry == nil && c.HTTPAddress == "") || m.registered != nil {
		return nil
	}
	metrics := newCollector(cluster, c.Member, m.vitals)
	if c.Registry != nil {
		if err := c.Registry.Register(metrics); err != nil {
			return fmt.Errorf("registering the metrics of member %d of cluster %q, which no other node on the registry may be: %w", c.Member, cluster, err)
		}
		metrics.service.registries = append(metrics.service.registries, c.Registry)
	}
	m.registered = metrics
	if c.HTTPAddress == "" {
		return nil
	}
	listener, err := c.Listen(c.HTTPAddress)
	if err != nil {
		return fmt.Errorf("http_address: %w", err)
	}
	m.mark.Change(func(k *lockstep.Mark) { k.Page = c.PageURL })
	scrapes := metrics.handler()
	m.server = web.Serve(web.Config{
		Listener: listener, Address: c.HTTPAddress, Keys: keys, Guard: guard, MaxUnauthenticated: c.MaxUnauthenticated, Logger: m.logger,
		Probes: map[string]func() bool{
			"/livez":  func() bool { node := m.node(); return node == nil || node.Live() },
			"/readyz": func() bool { node := m.node(); return node != nil && node.Status().Ready },
		},
		Pages: map[string]web.Page{
			"/":        m.statusPage(cluster),
			"/metrics": func(w http.ResponseWriter, r *http.Request, _ func(auth.Action) bool) { scrapes.ServeHTTP(w, r) },
		},
	})
	return nil
}

// Withdraw takes the node off its port and its registry. It must come before the node is closed, and may be called again.
func (m *Monitor) Withdraw() {
	if m.server != nil {
		m.server.Close()
	}
	if m.registered != nil {
		m.registered.service.withdraw()
		if m.config.Registry != nil {
			m.config.Registry.Unregister(m.registered)
		}
	}
	m.server, m.registered = nil, nil
}
