package locator_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/locate"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func (r *rig) awaitSite(seed cluster.MemberID, what string, condition func(client.SiteStatus) bool) (site client.SiteStatus) {
	r.T.Helper()
	r.Await(what, func() bool {
		if sites := r.status(seed).Sites; len(sites) == 1 {
			site = sites[0]
			return condition(site)
		}
		return false
	})
	return site
}

func TestTwoClustersExchangeViewsAndOneFollowsTheOthersMoves(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		primary := newRig(t, 2, true)
		standby := primary.another("equities-dr", true)
		primary.Configs[1].Site, primary.Configs[2].Site, standby.Configs[1].Site = "london", "london", "slough"
		told := primary.as(pki.Admin, 1)
		standby.Configs[1].Sites = []cluster.Site{{Name: "london", Addresses: told.Addresses, Cluster: told.Cluster, TLS: told.TLS}}
		standby.Start(1)
		standby.awaitSite(1, "the standby says that its primary is down", func(s client.SiteStatus) bool { return s.Error != "" && s.Heard.IsZero() })

		primary.Start(1, 2)
		follows := func(s client.SiteStatus) bool { return s.Error == "" && s.View.Version == primary.agreed().Version }
		assert.Equal(t, "london", standby.awaitSite(1, "the standby has its primary's view", follows).Name)
		site := primary.awaitSite(2, "the primary, which was told nothing, has the standby's", func(s client.SiteStatus) bool { return s.View.Leader == 1 })
		assert.Equal(t, "slough", site.Name)
		assert.Equal(t, []string{standby.address(1)}, site.View.Addresses())
		assert.Equal(t, []string{standby.address(1)}, standby.agreed().Addresses())
		assert.Len(t, primary.agreed().Members, 2)

		// The one address in the config goes while the standby is down.
		standby.Stop(1)
		primary.Stop(1)
		primary.relocate(1)
		primary.Start(1)
		standby.Start(1)
		assert.Equal(t, primary.address(1), standby.awaitSite(1, "the standby has followed", follows).View.Member(1).Address)

		primary.Stop(1, 2)
		site = standby.awaitSite(1, "the standby says that its primary is gone", func(s client.SiteStatus) bool { return s.Error != "" })
		assert.Len(t, site.View.Members, 2, "the last view is kept")
	})
}

func TestAMemberAtAnotherSiteFindsItsClusterThroughThatSitesLocator(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := newRig(t, 2, true)
		r.relocate(1)
		r.relocate(2)
		r.Configs[1].Site, r.Configs[2].Site = "london", "slough"
		r.Configs[2].Members, r.Configs[2].Sites = nil, []cluster.Site{{Name: "london", Addresses: []string{r.address(1)}}}
		r.Start(1, 2)
		r.agreed()
		r.Await("the status shows both sites", func() bool {
			status := r.status(2)
			return len(status.Sites) == 2 && status.View.Member(1).Site == "london" && status.View.Member(2).Site == "slough"
		})
	})
}

func TestOnlyAnAdminIntroducesASiteAndOnlyASoundOne(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := newRig(t, 1, true)
		r.Start(1)
		own := r.agreed()
		introduce := func(role pki.Role, site string, view client.View) error {
			var answer wire.SiteView
			err := client.Ask(r.Ctx, r.as(role, 1), wire.KindSite, wire.SiteView{Site: site, View: view}, &answer)
			if err == nil {
				assert.Equal(t, own, answer.View)
			}
			return err
		}
		bonds := client.View{Cluster: "bonds", Incarnation: 1, Version: 5, Members: []client.ViewMember{{ID: 1, Address: "bonds.example:1"}}}
		require.NoError(t, introduce(pki.Client, "paris", bonds))
		assert.ErrorContains(t, introduce(pki.Admin, "pa\nris", bonds), "is not a name")
		assert.ErrorContains(t, introduce(pki.Admin, "paris", client.View{Members: []client.ViewMember{{ID: 1, Address: "\x1b[2J:1"}}}), "has the address")
		assert.ErrorContains(t, introduce(pki.Admin, "paris", client.View{Cluster: "equities", Incarnation: own.Incarnation + 1}), "another incarnation")
		assert.Empty(t, r.status(1).Sites)

		forged := own
		forged.Version, forged.Members = own.Version+1, bonds.Members
		require.NoError(t, introduce(pki.Admin, "site-0", forged))
		assert.Equal(t, own, r.Nodes[1].View())
		for i := 1; i < locate.MaxSites; i++ {
			require.NoError(t, introduce(pki.Admin, fmt.Sprint("site-", i), bonds))
		}
		assert.ErrorContains(t, introduce(pki.Admin, "paris", bonds), "which is the limit")
		require.NoError(t, introduce(pki.Admin, "site-1", client.View{Cluster: "bonds", Incarnation: 1, Version: 4}))
		assert.Equal(t, bonds, r.status(1).Sites[1].View, "an older view does not replace a newer")
	})
}

func TestTheViewOfAClusterThatIsFormattedAgainIsTakenThoughItsVersionIsLower(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		watcher := r.another("bonds", false)
		watcher.Configs[1].Site, watcher.Configs[1].Sites = "slough", []cluster.Site{{Name: "london", Cluster: r.name, Addresses: []string{r.address(1)}}}
		watcher.Start(1)
		views, config := make(chan client.View, 100), r.as(pki.Client, 1)
		config.CacheFile = filepath.Join(r.dir, "view.json")
		config.Listener = func(e client.Notice) {
			if e.Kind == client.ViewChanged {
				views <- e.View
			}
		}
		allFollow := func() client.View {
			view, s := r.agreed(), r.Dial(config)
			watcher.awaitSite(1, "the other site has the view", func(s client.SiteStatus) bool { return s.View.Version == view.Version })
			r.Await("the client has the view", func() bool { return len(views) > 0 && (<-views).Version == view.Version })
			require.NoError(t, s.Close(r.Ctx))
			return view
		}
		r.Start(1)
		r.agreed()
		r.Stop(1)
		r.Start(1)
		before := allFollow()

		r.Stop(1)
		r.Configs[1].Dir = t.TempDir()
		require.NoError(t, cluster.Format(r.Ctx, *r.Configs[1]))
		r.Start(1)
		after := allFollow()
		require.Less(t, after.Version, before.Version)
		assert.False(t, after.SameHistory(before))
	})
}
