package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep/cluster/internal/locate"
	"github.com/lockstep-rsm/lockstep/internal/lookup"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/settings"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func (c Config) validateDiscovery() error {
	return cmp.Or(
		c.validateSelf(), c.validateSeeds(), lookup.Validate(c.Lookup, "seeds", c.Seeds), wire.CheckLabels(c.labels()), c.validateSites(),
		locate.CheckHandlers(c.Handlers),
	)
}

func (c Config) validateSelf() error {
	switch self := c.self(); {
	case c.alone():
	case self.ClientAddress == "":
		return settings.Bad("client_address", "it is required of a node that has peers")
	case self.PeerAddress == "":
		return settings.Bad("peer_address", "it is required of a node that has seeds")
	}
	var seen []string
	for _, m := range c.Members {
		if m.ID != c.ID {
			seen = append(seen, m.ClientAddress, m.PeerAddress)
		}
	}
	for _, own := range [][2]string{{"client_address", c.self().ClientAddress}, {"peer_address", c.self().PeerAddress}} {
		if err := c.validateAddress(own[0], own[1], &seen); err != nil && own[1] != "" {
			return err
		}
	}
	return nil
}

func (c Config) validateSeeds() error {
	switch {
	case c.SeedTokenFile != "" && c.hasTLS():
		return settings.Bad("seed_token_file", "with TLS a node shows its own certificate, and needs no token")
	case c.SeedTokenFile != "" && !c.authenticates():
		return settings.Bad("seed_token_file", "the cluster takes tokens, and this node would let anyone in; give it the other members' access rules")
	case c.SeedTokenFile == "" && c.hasSeeds() && c.authenticates() && !c.hasTLS():
		return settings.Bad("seed_token_file", "an admin's token is required to ask a seed, since there is authentication and no TLS")
	}
	return c.validateLocators("seeds", c.Seeds, c.hasTLS(), c.SeedTokenFile)
}

// validateLocators checks addresses at which the node will ask for a cluster.
func (c Config) validateLocators(key string, addresses []string, secure bool, tokenFile string) error {
	if len(addresses) > lookup.MaxAddresses {
		return settings.Bad(key, "there may be %d at most", lookup.MaxAddresses)
	}
	for i, address := range addresses {
		key := fmt.Sprintf("%s[%d]", key, i)
		switch host, err := settings.CheckAddress(key, address); {
		case err != nil:
			return err
		case secure || isLocal(host):
		case !c.TrustedNetwork:
			return settings.Bad(key, "%q "+beyondLoopback, address)
		case tokenFile != "":
			return settings.Bad(key, "%q is beyond loopback, where a token is never sent without TLS", address)
		}
	}
	return nil
}

func (c Config) validateSites() error {
	if len(c.Sites) > locate.MaxSites {
		return settings.Bad("sites", "there may be %d at most", locate.MaxSites)
	} else if len(c.Sites) > 0 && c.Site == "" {
		return settings.Bad("site", "a node that is told of other sites needs a name for its own")
	}
	for i, site := range c.Sites {
		err := c.validateSite(site)
		if slices.ContainsFunc(c.Sites[:i], func(other Site) bool { return other.Name == site.Name }) {
			err = settings.Bad("name", "two sites are named %q", site.Name)
		}
		if bad, ok := errors.AsType[*settings.Error](err); ok {
			bad.Key = fmt.Sprintf("sites[%d].%s", i, bad.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c Config) validateSite(site Site) error {
	secure, tokenFile := site.TLS != TLS{}, site.TokenFile
	switch err := wire.CheckLabel("name", site.Name); {
	case err != nil:
		return err
	case site.Name == c.Site:
		return settings.Bad("name", "%q is this node's own site", site.Name)
	case len(site.Addresses) == 0:
		return settings.Bad("addresses", "at least one is needed")
	case len(site.Cluster) > maxClusterName:
		return settings.Bad("cluster", "the name may have %d bytes at most", maxClusterName)
	case site.Cluster != "" && c.Cluster == "":
		return settings.Bad("cluster", "the node's own cluster must be named too, to tell the two apart")
	case !c.isOwnCluster(site):
	case secure || tokenFile != "":
		return settings.Bad("cluster", "tls and token_file are for another cluster, which must be named; its own is asked with the node's credentials")
	default:
		secure, tokenFile = c.hasTLS(), c.SeedTokenFile
	}
	return cmp.Or(pki.Validate(site.TLS, site.Cluster, false), c.validateLocators("addresses", site.Addresses, secure, tokenFile))
}

// resolveDiscovery makes paths start from the config file's directory.
func (c *Config) resolveDiscovery(file string) error {
	paths := []*string{&c.Lookup.File, &c.SeedTokenFile}
	for i := range c.Sites {
		site := &c.Sites[i]
		paths = append(paths, &site.TLS.CAFile, &site.TLS.CertFile, &site.TLS.KeyFile, &site.TokenFile)
	}
	return pki.Resolve(file, paths...)
}
