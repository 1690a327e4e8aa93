package cluster

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/lookup/lookuptest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const lookupInterval = 100 * time.Millisecond

func (f *processCluster) address(c *child) string { return f.clients.Addresses[c.config.ID-1] }

// trade has one more message counted, and expects the session's total.
func (f *processCluster) trade(s *client.Session, total int) {
	f.t.Helper()
	_, err := s.Send(f.ctx, []byte{0})
	require.NoError(f.t, err)
	replies, err := s.Call(f.ctx, []byte("count"))
	require.NoError(f.t, err)
	require.Equal(f.t, fmt.Sprintf("[%d]", total), fmt.Sprintf("%s", replies))
}

// visit is a client's whole life, after which the process remembers nothing of it.
func (f *processCluster) visit(config client.Config) {
	f.t.Helper()
	s, err := client.Dial(f.ctx, config)
	require.NoError(f.t, err)
	f.trade(s, 1)
	require.NoError(f.t, s.Close(f.ctx))
}

// named gives an address of loopback a name in the DNS server.
func named(dns *lookuptest.DNS, name, address string) string {
	host, port, _ := net.SplitHostPort(address)
	dns.Set(name, host)
	return net.JoinHostPort(name, port)
}

func TestClientsFindProcessesThroughEachSourceAndOutliveItsFailure(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts processes")
	}
	t.Parallel()
	f, dns, dir, log := startProcessCluster(t, onOwnLoopback(InitTLS), 0), lookuptest.NewDNS(t), t.TempDir(), new(testkit.Log)
	// Each source knows only of the leader, which is later killed.
	seed := f.address(f.leader)
	server := lookuptest.NewAddressServer(t, seed)
	dns.Set("_lockstep._tcp.test", named(dns, "seed.test", seed))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "members"), []byte(seed), 0o600))
	configs := map[string]client.Config{}
	for name, source := range map[string]client.Lookup{
		"list": {}, "file": {File: filepath.Join(dir, "members")}, "url": {URL: server.URL},
		"a": {DNS: named(dns, "nodes.test", seed)}, "srv": {DNS: "_lockstep._tcp.test"},
	} {
		config := f.clients
		config.Addresses, config.Lookup, config.CacheFile, config.Logger = nil, source, filepath.Join(dir, name+".view"), log.Logger(slog.LevelInfo)
		config.Lookup.DNSServer, config.Lookup.Interval = dns.Address, lookupInterval
		if name == "list" {
			config.Addresses = []string{seed}
		}
		configs[name] = config
		f.visit(config)

		config.CacheFile = ""
		status, err := client.Status(f.ctx, config)
		require.NoError(t, err, name)
		assert.Len(t, status.Members, 3, name)
		events, err := client.Subscribe(f.ctx, config, "s", client.Cursor{})
		require.NoError(t, err, name)
		events.Close()
	}
	assert.Zero(t, log.Count("WARN"))

	// A name fails to resolve, beside a session and before a new one.
	bySRV := configs["srv"]
	bySRV.CacheFile = ""
	steady, err := client.Dial(f.ctx, bySRV)
	require.NoError(t, err)
	defer steady.Detach()
	dns.SetMode(lookuptest.Failing)
	testkit.Await(t, "the outage is reported", func() bool { return log.Count("WARN", "last good list") > 0 })
	f.trade(steady, 1)
	f.visit(bySRV)

	// The seed dies too. The session goes on, and new clients start from their caches.
	server.SetMode(lookuptest.Silent)
	f.leader.process.Kill()
	f.trade(steady, 2)
	for name, config := range configs {
		config.Logger = new(testkit.Log).Logger(slog.LevelInfo)
		f.visit(config)
		_, err = client.Status(f.ctx, config)
		require.NoError(t, err, name)
		config.CacheFile, config.ReconnectTimeout, config.Lookup.Interval = "", lookupInterval, time.Hour
		if name != "url" { // it would sit out the silence
			_, err = client.Dial(f.ctx, config)
			require.ErrorIs(t, err, client.ErrUnavailable, "%s without the cache", name)
		}
	}

	dns.SetMode(lookuptest.Up)
	testkit.Await(t, "the recovery is reported", func() bool { return log.Count("has recovered") == 1 })
	assert.Equal(t, 1, log.Count("WARN"))
	f.trade(steady, 3)
}

func TestNodesThatAreKnownByNameOutliveAFailureOfDNS(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts processes")
	}
	t.Parallel()
	dns := lookuptest.NewDNS(t)
	source := Lookup{DNS: "_lockstep._tcp.test", DNSServer: dns.Address, Interval: lookupInterval}
	f := startProcessCluster(t, func(dir string, nodes int) (Layout, error) {
		layout, err := onOwnLoopback(InitTLS)(dir, nodes)
		require.NoError(t, err)
		var targets []string
		for _, path := range layout.Nodes {
			// No node lists another: each has its own names, and the source.
			config, err := LoadConfig(path)
			require.NoError(t, err)
			self, name := config.self(), fmt.Sprintf("node%d.test", config.ID)
			config.ClientAddress, config.PeerAddress = named(dns, name, self.ClientAddress), named(dns, name, self.PeerAddress)
			config.Members, config.Lookup = nil, source
			targets = append(targets, config.ClientAddress)
			require.NoError(t, errors.Join(os.Remove(path), writeYAML(path, config)))
		}
		dns.Set(source.DNS, targets...)
		clients, err := client.LoadConfig(layout.Admin)
		clients.Addresses, clients.Lookup = nil, source
		return layout, errors.Join(err, os.Remove(layout.Admin), writeYAML(layout.Admin, clients))
	}, 0)
	f.clients.Logger = new(testkit.Log).Logger(slog.LevelInfo)
	s := dialAll(t, f.clients, 1)[0]
	f.trade(s, 1)
	for _, c := range f.children {
		f.awaitApplied(c, f.status(f.leader).CommitPosition)
	}

	// A follower stops while no name resolves, comes back when they do, and takes the lead.
	follower := f.follower()
	dns.SetMode(lookuptest.Empty)
	follower.stop()
	f.trade(s, 2)
	dns.SetMode(lookuptest.Up)
	follower = startChild(t, f.paths[follower.config.ID-1], 0)
	testkit.Await(t, "the follower leads", func() bool {
		_, err := client.TransferLeader(f.ctx, f.clients, follower.config.ID)
		return err == nil
	})

	// It dies in the next outage, so the others must elect a leader, and the clients find it, with no name to go by.
	dns.SetMode(lookuptest.Failing)
	follower.process.Kill()
	f.trade(s, 3)
	f.visit(f.clients)
}
