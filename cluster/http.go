package cluster

import (
	"net"
	"net/url"

	"github.com/lockstep-rsm/lockstep/cluster/internal/monitor"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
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

func (c Config) monitorConfig(layout datadir.Layout, network network) monitor.Config {
	return monitor.Config{
		Member: c.ID, FS: layout.FS, Dir: layout.Root, LockDir: layout.Path(datadir.StoreDir), Logger: c.Logger, Registry: c.Metrics,
		HTTPAddress: c.HTTPAddress, PageURL: c.pageAt(c.HTTPAddress), Listen: network.listen, MaxUnauthenticated: int(c.MaxUnauthenticated),
	}
}
