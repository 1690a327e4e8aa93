package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/locate"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/members/gossip"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/lookup"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const dialTimeout = time.Second

// Lookup names a file, a DNS name or a URL that gives members' addresses. See [lockstep.Lookup].
type Lookup = lockstep.Lookup

// Site is another place, whose locators a node exchanges views with.
type Site struct {
	// Name is what the nodes there have as their Config.Site.
	Name string `yaml:"name"`
	// Addresses are client addresses there. One that is running is enough.
	Addresses []string `yaml:"addresses"`
	// Cluster names the cluster there. The default is the node's own, and then the Addresses are seeds too.
	Cluster string `yaml:"cluster,omitempty"`
	// TLS and TokenFile are those of a client of another cluster. With an admin's, that site also learns of this one.
	TLS       TLS    `yaml:"tls,omitempty"`
	TokenFile string `yaml:"token_file,omitempty"`
}

// self is where this node listens. Both addresses are empty if it is to choose a port.
func (c Config) self() Member {
	self := Member{ID: c.ID, ClientAddress: c.ClientAddress, PeerAddress: c.PeerAddress}
	for _, m := range c.Members {
		if m.ID == c.ID {
			self.ClientAddress, self.PeerAddress = cmp.Or(self.ClientAddress, m.ClientAddress), cmp.Or(self.PeerAddress, m.PeerAddress)
		}
	}
	return self
}

func (c Config) labels() lockstep.Labels {
	return lockstep.Labels{Site: c.Site, Zone: c.Zone, Groups: c.Groups}
}

func (c Config) isOwnCluster(site Site) bool { return site.Cluster == "" || site.Cluster == c.Cluster }

// otherSiteAddresses has the addresses of this cluster's other sites.
func (c Config) otherSiteAddresses() (addresses []string) {
	for _, site := range c.Sites {
		if c.isOwnCluster(site) {
			addresses = append(addresses, site.Addresses...)
		}
	}
	return addresses
}

func (c Config) hasSeeds() bool {
	return len(c.Seeds) > 0 || lookup.HasSource(c.Lookup) || len(c.otherSiteAddresses()) > 0
}

// alone reports whether nothing in the config hints at other members.
func (c Config) alone() bool {
	return len(c.Members) <= 1 && c.self().PeerAddress == "" && !c.hasSeeds()
}

// environment is the one in the context or else the real one, which resolves names as the lookup section says.
func (c Config) environment(ctx context.Context) environment.Environment {
	env := environment.From(ctx)
	if !environment.In(ctx) {
		dialer := lookup.NewDialer(c.Lookup, dialTimeout)
		env.Listen = func(address string) (net.Listener, error) { return dialer.Listen(ctx, address) }
		env.DialPeer = func(ctx context.Context, address string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		}
	}
	return env
}

// watchSeeds leaves it to the caller to close their Source. The cluster id is 0 for a directory that has none yet.
func (n *nodeRun) watchSeeds(cluster ids.Cluster, keys *pki.Keys) locate.Seeds {
	c := n.config
	return locate.Seeds{
		Client: locate.Client{
			Cluster: cluster,
			Keys:    keys, TokenFile: c.SeedTokenFile, Trusted: c.TrustedNetwork, Dial: n.env.DialPeer,
		},
		Source: lookup.Watch(c.Lookup, c.Seeds, c.Logger), Elsewhere: c.otherSiteAddresses(), Own: c.self().ClientAddress,
	}
}

// startDiscovery gives the roster the addresses that the store has, which are newer than the config's.
func (n *nodeRun) startDiscovery(keys *pki.Keys, own members.Address) (err error) {
	d, c := n.dir, n.config
	self := wire.Announcement{ID: c.ID, Client: own.Client, Peer: own.Peer, Labels: c.labels()}
	listed := map[MemberID]string{}
	for _, m := range c.Members {
		listed[m.ID] = m.PeerAddress
	}
	n.seeds = n.watchSeeds(d.Identity.ClusterID(), keys)
	n.gossip, err = gossip.New(gossip.Config{Cluster: n.seeds.Client.Cluster, Self: self, Roster: n.roster, Listed: listed, Store: d.Store, Logger: c.Logger})
	if err != nil {
		return err
	}
	config := locate.Config{
		Self: self, Founders: d.Identity.Founders, Settings: c.shared(), Gossip: n.gossip, Handlers: c.Handlers, Store: d.Store, Logger: c.Logger,
	}
	if c.hasSeeds() {
		config.Seeds = &n.seeds
	}
	for i, site := range c.Sites {
		line := n.seeds.Client
		if !c.isOwnCluster(site) {
			line.Cluster, line.TokenFile = ids.Cluster{Name: site.Cluster}, site.TokenFile
			if line.Keys, err = pki.Load(site.TLS, pki.Identity{Cluster: site.Cluster}, c.Logger); err != nil {
				return fmt.Errorf("sites[%d].%w", i, err)
			}
		}
		config.Sites = append(config.Sites, locate.Site{Name: site.Name, Addresses: site.Addresses, Client: line})
	}
	n.locator, err = locate.New(config)
	return err
}

// View is the newest that this node has heard of, or else the one on its disk. It must not be changed.
func (n *Node) View() client.View {
	view, _ := n.run.Load().gossip.View()
	return view
}
