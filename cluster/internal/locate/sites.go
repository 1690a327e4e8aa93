package locate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	sitesKey     = "sites"
	siteInterval = time.Second
	// MaxSites bounds the sites that a node is told of, and also those that introduce themselves.
	MaxSites = 16
	// A site that has introduced itself is forgotten after this much silence.
	introducedLife = time.Hour
)

// Site is a place whose locators a node exchanges views with. It may have members of the node's own cluster, or
// another cluster. Either way its view is only shown: nothing in it reaches the node's own.
type Site struct {
	Name      string
	Addresses []string
	Client    Client
}

// sites is what a node has heard from elsewhere.
type sites struct {
	mu sync.Mutex
	// configured has the sites of the config, and introduced those that have introduced themselves.
	configured, introduced map[string]lockstep.SiteStatus
}

// loadSites has a site found again after all its members have left the addresses in the config.
func (l *Locator) loadSites() error {
	var stored map[string]lockstep.SiteStatus
	_, err := l.config.Store.Get(sitesKey, &stored)
	l.sites.configured, l.sites.introduced = map[string]lockstep.SiteStatus{}, map[string]lockstep.SiteStatus{}
	for _, site := range l.config.Sites {
		status := lockstep.SiteStatus{Name: site.Name}
		if last := stored[site.Name]; site.Client.checkView(last.View) == nil {
			status.View, status.Heard = last.View, last.Heard
		}
		l.sites.configured[site.Name] = status
	}
	return err
}

// Sites is what the node has heard of each, for its status.
func (l *Locator) Sites() []lockstep.SiteStatus {
	l.sites.mu.Lock()
	defer l.sites.mu.Unlock()
	l.sites.forgetSilent()
	all := slices.AppendSeq(slices.Collect(maps.Values(l.sites.configured)), maps.Values(l.sites.introduced))
	slices.SortFunc(all, func(a, b lockstep.SiteStatus) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func (s *sites) forgetSilent() {
	maps.DeleteFunc(s.introduced, func(_ string, site lockstep.SiteStatus) bool { return time.Since(site.Heard) > introducedLife })
}

// withView keeps the newer view, since a site's locators need not all have its latest.
func withView(status lockstep.SiteStatus, view lockstep.View) lockstep.SiteStatus {
	if last := status.View; last.Version <= view.Version || (view.Version > 0 && !view.SameHistory(last)) {
		status.View = view
	}
	status.Heard, status.Error = time.Now(), ""
	return status
}

// exchangeViews gives this site's view to every principal, and takes one only from an admin or a member.
func (l *Locator) exchangeViews(_ context.Context, r request) (any, error) {
	var theirs wire.SiteView
	if err := r.Decode(&theirs); err != nil {
		return nil, err
	}
	ours := wire.SiteView{Site: l.config.Self.Site, View: r.View}
	if theirs.View.Cluster == ours.View.Cluster && theirs.View.Incarnation != ours.View.Incarnation {
		return nil, errors.New("the node belongs to another incarnation of the cluster")
	}
	if theirs.Site == "" || theirs.Site == ours.Site || (r.Member == 0 && !r.Principal.Admin) {
		return ours, nil
	}
	if err := cmp.Or(wire.CheckLabel("site", theirs.Site), wire.CheckView(theirs.View)); err != nil {
		return nil, err
	}
	l.sites.mu.Lock()
	defer l.sites.mu.Unlock()
	l.sites.forgetSilent()
	// A site of the config is believed only when it is asked.
	if _, configured := l.sites.configured[theirs.Site]; !configured {
		site, known := l.sites.introduced[theirs.Site]
		if !known && len(l.sites.introduced) >= MaxSites {
			return nil, fmt.Errorf("the node knows %d sites that it was not told of, which is the limit", MaxSites)
		}
		site.Name = theirs.Site
		l.sites.introduced[theirs.Site] = withView(site, theirs.View)
	}
	return ours, nil
}

// followSite asks one locator of a site after another, and stays with the first that answers.
func (l *Locator) followSite(ctx context.Context, site Site) {
	for answered, ticks := "", time.Tick(siteInterval); ; {
		var theirs wire.SiteView
		served, failures, _ := dial.Search{
			Addresses: func(context.Context) []string { return l.addressesOf(site, answered) },
			Try: func(ctx context.Context, address string) error {
				err := l.askSite(ctx, site, address, &theirs)
				if err == nil {
					answered = address
				}
				return err
			},
		}.Round(ctx) // no askError ends a round early
		switch {
		case ctx.Err() != nil:
			return
		case served:
			l.recordAnswer(site.Name, theirs.View)
		case len(failures) > 0:
			// A refusal says more than a node that is down.
			i := slices.IndexFunc(failures, func(f dial.Failure) bool { return errors.Is(f.Err, ErrRefused) })
			l.recordFailure(site.Name, failures[max(i, 0)].Err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (l *Locator) addressesOf(site Site, first string) []string {
	l.sites.mu.Lock()
	view := l.sites.configured[site.Name].View
	l.sites.mu.Unlock()
	own, _ := l.config.Gossip.View()
	candidates := append([]string{first}, site.Addresses...)
	for _, m := range view.Members {
		if m.Site == site.Name || view.Cluster != own.Cluster {
			candidates = append(candidates, m.Address)
		}
	}
	return candidates
}

func (l *Locator) askSite(ctx context.Context, site Site, address string, theirs *wire.SiteView) error {
	view, _ := l.config.Gossip.View()
	*theirs = wire.SiteView{}
	if err := site.Client.ask(ctx, address, wire.KindSite, introduction(wire.SiteView{Site: l.config.Self.Site, View: view}), theirs); err != nil {
		return err
	}
	if err := site.Client.checkView(theirs.View); err != nil {
		return fmt.Errorf("%s: %w", address, err)
	}
	return nil
}

// introduction leaves the members' labels out of a view that would not fit in a request, and then the view itself.
func introduction(ours wire.SiteView) (question any) {
	fits := func() bool {
		body, err := json.Marshal(ours)
		return err == nil && len(body) <= wire.MaxLocatorBody
	}
	if fits() {
		return ours
	}
	ours.View.Members = slices.Clone(ours.View.Members)
	for i := range ours.View.Members {
		ours.View.Members[i].Labels = lockstep.Labels{}
	}
	if fits() {
		return ours
	}
	return nil
}

func (l *Locator) recordFailure(name string, failure error) {
	l.sites.mu.Lock()
	defer l.sites.mu.Unlock()
	status := l.sites.configured[name]
	if status.Error == "" {
		l.config.Logger.Warn("cannot reach a site, and will keep trying", "site", name, "error", failure.Error())
	}
	status.Error = failure.Error()
	l.sites.configured[name] = status
}

func (l *Locator) recordAnswer(name string, view lockstep.View) {
	l.sites.mu.Lock()
	defer l.sites.mu.Unlock()
	last := l.sites.configured[name]
	if last.Error != "" {
		l.config.Logger.Info("a site answers again", "site", name)
	}
	now := withView(last, view)
	l.sites.configured[name] = now
	if now.View.Version != last.View.Version || !now.View.SameHistory(last.View) {
		_ = l.config.Store.Put(sitesKey, l.sites.configured) // a failure stops the node
	}
}
