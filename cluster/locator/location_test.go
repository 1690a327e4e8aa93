package locator_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func replicaIDs(location wire.ServerLocation) (members []cluster.MemberID) {
	for _, replica := range location.Replicas {
		members = append(members, replica.ID)
	}
	return members
}

func TestAnyMemberLocatesTheLeaderAndTheLeastLoadedReplica(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := newRig(t, 3, false)
		r.Configs[1].Zone, r.Configs[2].Zone, r.Configs[3].Zone = "a", "b", "b"
		r.Configs[3].Groups = []string{"risk"}
		r.Start(1, 2, 3)
		r.call(r.Dial(r.as(pki.Client, 1)))
		r.Await("a follower knows of the leader's session", func() bool {
			view := r.agreed()
			location := r.locate(view.Leader%3+1, wire.ServerRequest{})
			if len(location.Replicas) < 3 || location.Replicas[2].Load != 1 || location.View.Version != view.Version || location.Leader == "" {
				return false
			}
			assert.Equal(t, view.Leader, location.Replicas[2].ID)
			assert.Equal(t, r.address(view.Leader), location.Leader)
			assert.Equal(t, []string{r.address(1), r.address(2), r.address(3)}, location.Locators)
			assert.Equal(t, wire.MaxKeepalive, location.Heartbeat)
			return true
		})
		r.Await("zone b has both its members", func() bool {
			return slices.Equal([]cluster.MemberID{2, 3}, slices.Sorted(slices.Values(replicaIDs(r.locate(1, wire.ServerRequest{Zone: "b"})))))
		})
		r.Await("the group has its member", func() bool {
			return slices.Equal([]cluster.MemberID{3}, replicaIDs(r.locate(1, wire.ServerRequest{Group: "risk"})))
		})
		r.Stop(3)
		r.Await("a stopped member is offered no more", func() bool { return len(r.locate(1, wire.ServerRequest{Group: "risk"}).Replicas) == 0 })
	})
}

func TestALocatorAnswersWithoutAQuorumFromItsDiskAndItsPeers(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := newRig(t, 5, false)
		r.relocate(2)
		r.Start(1, 2, 3)
		before := r.agreed()
		r.Stop(1, 2, 3)

		r.Start(1)
		location := r.locate(1, wire.ServerRequest{})
		assert.GreaterOrEqual(t, location.View.Version, before.Version)
		assert.Equal(t, r.address(2), location.View.Member(2).Address, "the config has the old address")
		assert.Empty(t, location.Leader)
		assert.Empty(t, location.Replicas)

		// This one has never run, and is not where the others' configs say.
		r.relocate(4)
		r.Start(4)
		r.Await("it has the view from its peer", func() bool { return r.Nodes[4].View().Version == location.View.Version })
		r.Await("its peer has followed it", func() bool { return slices.Contains(r.locate(1, wire.ServerRequest{}).Locators, r.address(4)) })

		var peers wire.PeerLocation
		require.NoError(t, client.Ask(r.Ctx, r.as(pki.Admin, 1), wire.KindPeer, nil, &peers))
		assert.Equal(t, []cluster.MemberID{1, 2, 3, 4, 5}, peers.Founders)
		assert.Equal(t, r.Configs[4].PeerAddress, peers.Peers[3].Peer)
		assert.Equal(t, 300*time.Millisecond, peers.Settings.ElectionTimeout)
		assert.Zero(t, peers.Leader)
	})
}

func TestEveryMemberMovesInTurnUnderTLSWhileASessionGoesOn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := newRig(t, 3, true)
		r.Start(1, 2, 3)
		last, s := r.agreed(), r.Dial(r.as(pki.Client, 1))
		for id := cluster.MemberID(1); id <= 3; id++ {
			require.NoError(t, r.Nodes[id].Shutdown(r.Ctx))
			r.relocate(id)
			r.Start(id)
			view := r.agreed()
			require.Greater(t, view.Version, last.Version)
			last = view
			r.call(s)
		}
		// Each config still has the others' first addresses.
		r.Stop(1, 2, 3)
		r.Start(1, 2, 3)
		assert.Equal(t, last.Members, r.agreed().Members)
	})
}

func TestMembersThatAllMovedAtOnceFindEachOtherThroughASource(t *testing.T) {
	t.Parallel()
	const token = "seed-0123456789-abcdefghij"
	for _, security := range []string{"tls", "tokens"} {
		t.Run(security, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, 3, security == "tls")
			r.Start(1, 2, 3)
			r.agreed()
			r.Stop(1, 2, 3)
			file := r.write("members.txt", r.address(1)+"\n")
			for id, config := range r.Configs {
				r.relocate(id)
				config.Members, config.Lookup.File = nil, file
				if security == "tokens" {
					config.SeedTokenFile = r.write("seed.token", token+"\n")
					config.Access.Tokens = []cluster.Token{{Principal: "nodes", SHA256: access.HashToken(token), Admin: true}}
				}
			}
			r.Start(1, 2, 3)
			r.write("members.txt", r.address(2)+"\n")
			assert.Len(t, r.agreed().Members, 3)
		})
	}
}

func TestASeedOfAnotherClusterOrIncarnationFeedsNothing(t *testing.T) {
	t.Parallel()
	for name, complaint := range map[string]string{"bonds": "the node belongs to cluster", "equities": "another incarnation"} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				// Other founders make another incarnation.
				r := newRig(t, 2, false)
				other := r.another(name, false)
				other.Start(1)
				other.agreed()
				r.Configs[2].Seeds, r.Configs[2].Site = []string{other.address(1)}, "slough"
				r.Configs[2].Sites = []cluster.Site{{Name: "london", Addresses: []string{other.address(1)}}}
				r.Start(2)
				r.awaitLog("cannot use a seed")
				r.awaitLog("cannot reach a site")
				assert.Contains(t, r.Log.String(), complaint)
				assert.Equal(t, []string{r.address(1), r.address(2)}, r.locate(2, wire.ServerRequest{}).Locators)
				assert.Zero(t, r.Nodes[2].View().Version)
				assert.Empty(t, other.status(1).Sites)
			})
		})
	}
}

func TestANodeThatExpectsPeersNeverFormatsItself(t *testing.T) {
	t.Parallel()
	own := cluster.Member{ID: 4, ClientAddress: "127.0.0.1:1", PeerAddress: "127.0.0.1:2"}
	nobody := []string{"127.0.0.1:3"}
	for name, hint := range map[string]func(*cluster.Config){
		"a seed":             func(c *cluster.Config) { c.Seeds = nobody },
		"itself as its seed": func(c *cluster.Config) { c.Seeds = []string{own.ClientAddress} },
		"a missing file":     func(c *cluster.Config) { c.Lookup.File = filepath.Join(t.TempDir(), "none") },
		"another site":       func(c *cluster.Config) { c.Site, c.Sites = "b", []cluster.Site{{Name: "a", Addresses: nobody}} },
		"only its addresses": func(*cluster.Config) {},
		"a list of itself":   func(c *cluster.Config) { c.Members, c.Seeds = []cluster.Member{own}, nobody },
	} {
		config := cluster.Config{ID: own.ID, Dir: filepath.Join(t.TempDir(), "data"), ClientAddress: own.ClientAddress, PeerAddress: own.PeerAddress}
		hint(&config)
		assert.Error(t, startBriefly(t, config), name)
		assert.NoDirExists(t, filepath.Join(config.Dir, "log"), name)
		if len(config.Members) == 0 {
			assert.ErrorContains(t, cluster.Format(t.Context(), config), "no founder", name)
		}
	}
}

func TestWhatIsWrongWithDiscoverySettingsIsNamedByLine(t *testing.T) {
	t.Parallel()
	const (
		node   = "dir: data\nid: 4\nclient_address: 127.0.0.1:7404\npeer_address: 127.0.0.1:7504\n"
		named  = node + "cluster: equities\nsite: a\n"
		tokens = "access_file: access.yaml\n"
	)
	path := filepath.Join(t.TempDir(), "node.yaml")
	for text, want := range map[string]string{
		node + "seeds: [127.0.0.1:7401]\nzone: eu-west-2a\ngroups: [risk]\n":                                       "",
		"dir: data\nclient_address: 127.0.0.1:7404\n":                                                              "",
		"dir: data\nseeds: [127.0.0.1:7401]\n":                                                                     "id: an id of 1 or above is required",
		"dir: data\nid: 4\nseeds: [127.0.0.1:7401]\n":                                                              "client_address: it is required",
		"dir: data\nid: 4\nclient_address: 127.0.0.1:1\nlookup: {file: m}\n":                                       "peer_address: it is required",
		"dir: data\nid: 4\nclient_address: '[::1]:1'\npeer_address: '[::1]:1'\n":                                   "line 4: peer_address: \"[::1]:1\" is used twice",
		node + "seeds: [node1]\n":                                                                                  "line 5: seeds[0]: \"node1\" is not an address",
		node + "seeds: [node1.example:7400]\n":                                                                     "line 5: seeds[0]: \"node1.example:7400\" is beyond loopback",
		node + "seeds: [127.0.0.1:7401]\n" + tokens:                                                                "seed_token_file: an admin's token is required",
		node + "seed_token_file: t\n":                                                                              "line 5: seed_token_file: the cluster takes tokens, and this node would let anyone in",
		node + "zone: two words\n":                                                                                 "line 5: zone: \"two words\" is not a name",
		node + "groups: [a, b, c, d, e, f, g, h, i]\n":                                                             "line 5: groups: a node may be in 8 at most",
		node + "sites: [{name: b, addresses: [127.0.0.1:1]}]\n":                                                    "site: a node that is told of other sites needs a name",
		named + "sites: [{name: a, addresses: [127.0.0.1:1]}]\n":                                                   "line 7: sites[0].name: \"a\" is this node's own site",
		named + "sites: [{name: b}]\n":                                                                             "line 7: sites[0].addresses: at least one",
		named + "sites: [{name: b, addresses: [far.example:1]}]\n":                                                 "sites[0].addresses[0]: \"far.example:1\" is beyond loopback",
		named + "sites: [{name: b, addresses: [127.0.0.1:1], token_file: t}]\n":                                    "sites[0].cluster: tls and token_file are for another cluster",
		named + "sites: [{name: b, addresses: [far.example:1], cluster: c, tls: {ca_file: ca.pem}}]\n":             "",
		named + "trusted_network: true\nsites: [{name: b, addresses: [far.example:1], cluster: c, token_file: t}]": "a token is never sent without TLS",
	} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		if _, err := cluster.LoadConfig(path); want == "" {
			assert.NoError(t, err, text)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}
