package cluster

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/mark"
	"github.com/lockstep-rsm/lockstep/internal/metrics"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/statuspage"
	"github.com/lockstep-rsm/lockstep/internal/web"
)

func (c Config) validateHTTP() error {
	if c.HTTPAddress == "" {
		return nil
	}
	taken := []string{c.ClientAddress, c.PeerAddress}
	for _, m := range c.Members {
		taken = append(taken, m.ClientAddress, m.PeerAddress)
	}
	return c.validateListening("http_address", c.HTTPAddress, &taken)
}

func (c Config) pageAt(address string) string {
	page := url.URL{Scheme: "http", Host: address, Path: "/"}
	if c.hasTLS() {
		page.Scheme = "https"
	}
	return page.String()
}

// pageForOthers is where whoever reaches the node's client address finds its page, or empty if that cannot be told.
func (c Config) pageForOthers(clientAddress string) string {
	host, port, err := net.SplitHostPort(c.HTTPAddress)
	reached, _, _ := net.SplitHostPort(clientAddress)
	if net.ParseIP(host).IsUnspecified() {
		host = reached
	}
	if err != nil || host == "" || (isLocal(host) && !isLocal(reached)) {
		return ""
	}
	return c.pageAt(net.JoinHostPort(host, port))
}

// exposeEarly is for a node that waits to be invited, and has no directory yet. Otherwise the port comes after the
// lock, so that a second process is told of that.
func (m *monitor) exposeEarly(d *directory) error {
	keys, guard, err := d.config.loadSecurity()
	if err != nil {
		return err
	}
	return m.expose(d, keys, guard)
}

// expose puts the node on its registry and its HTTP port, if it has them and is not there yet. A joiner may be
// there from before a seed had told it the cluster's name, which is in the label of every metric.
func (m *monitor) expose(d *directory, keys *pki.Keys, guard *auth.Guard) error {
	c, cluster := d.config, d.clusterName()
	if cluster != m.exposedAs {
		m.withdraw()
		m.exposedAs = cluster
	}
	if (c.Metrics == nil && c.HTTPAddress == "") || m.registered != nil || m.server != nil {
		return nil
	}
	collector := metrics.New(cluster, c.ID, m.vitals)
	if c.Metrics != nil {
		if err := c.Metrics.Register(collector); err != nil {
			return fmt.Errorf("registering the metrics of member %d of cluster %q, which no other node on the registry may be: %w", c.ID, cluster, err)
		}
		m.registered = collector
	}
	if c.HTTPAddress == "" {
		return nil
	}
	listener, err := d.bind(c.HTTPAddress)
	if err != nil {
		return fmt.Errorf("http_address: %w", err)
	}
	m.mark.Change(func(k *mark.Mark) { k.Page = c.pageAt(c.HTTPAddress) })
	scrapes := collector.Handler()
	m.server = web.Serve(web.Config{
		Listener: listener, Address: c.HTTPAddress, Keys: keys, Guard: guard, MaxUnauthenticated: int(c.MaxUnauthenticated), Logger: c.Logger,
		Probes: map[string]func() bool{
			"/livez":  func() bool { module := m.module.Load(); return module == nil || module.Live() },
			"/readyz": func() bool { module := m.module.Load(); return module != nil && module.Status().Ready },
		},
		Pages: map[string]web.Page{
			"/":        m.statusPage(cluster),
			"/metrics": func(w http.ResponseWriter, r *http.Request, _ func(auth.Action) bool) { scrapes.ServeHTTP(w, r) },
		},
	})
	return nil
}

func (m *monitor) statusPage(cluster string) web.Page {
	renderer, policy := statuspage.NewRenderer(), web.Policy+"; "+statuspage.StylePolicy()
	return func(w http.ResponseWriter, r *http.Request, may func(auth.Action) bool) {
		page := statuspage.Page{Cluster: cluster, Started: m.started, History: &m.history, Paused: r.URL.Query().Has("paused")}
		// A log line may name other principals, or quote the service.
		if page.EventsWithheld = !may(auth.Events); !page.EventsWithheld {
			page.Events = m.events.List()
		}
		module := m.module.Load()
		if page.Starting = module == nil; !page.Starting {
			page.Members, page.Images = module.Survey(r.Context()), module.Images()
		}
		page.Vitals, _ = m.vitals()
		page.Now = time.Now()
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		if err := renderer.Write(w, page); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}
}
