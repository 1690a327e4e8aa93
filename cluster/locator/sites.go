package locator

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

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	sitesKey     = "sites"
	siteInterval = time.Second
	// MaxSites bounds the sites that a node is told of, and also those that introduce themselves.
	MaxSites = 16
	// A site that has introduced itself is forgotten after this much silence.
	guestLife = time.Hour
)

// Site is a place whose locators a node exchanges views with. It may have members of the node's own cluster, or
// another cluster. Either way its view is only shown: nothing in it reaches the node's own.
type Site struct {
	Name      string
	Addresses []string
	Line      Line
}

// sites is what a node has heard from elsewhere.
type sites struct {
	mu sync.Mutex
	// told has the sites of the config, and guests those that have introduced themselves.
	told, guests map[string]wire.SiteStatus
}

// loadSites has a site found again after all its members have left the addresses in the config.
func (l *Locator) loadSites() error {
	var stored map[string]wire.SiteStatus
	_, err := l.config.Store.Get(sitesKey, &stored)
	l.sites.told, l.sites.guests = map[string]wire.SiteStatus{}, map[string]wire.SiteStatus{}
	for _, site := range l.config.Sites {
		status := wire.SiteStatus{Name: site.Name}
		if last := stored[site.Name]; site.Line.checkView(last.View) == nil {
			status.View, status.Heard = last.View, last.Heard
		}
		l.sites.told[site.Name] = status
	}
	return err
}

// Sites implements consensus.Locator.
func (l *Locator) Sites() []wire.SiteStatus {
	l.sites.mu.Lock()
	defer l.sites.mu.Unlock()
	l.sites.forgetSilent()
	all := slices.AppendSeq(slices.Collect(maps.Values(l.sites.told)), maps.Values(l.sites.guests))
	slices.SortFunc(all, func(a, b wire.SiteStatus) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func (s *sites) forgetSilent() {
	maps.DeleteFunc(s.guests, func(_ string, guest wire.SiteStatus) bool { return time.Since(guest.Heard) > guestLife })
}

// heardFrom keeps the newer view, since a site's locators need not all have its latest.
func heardFrom(status wire.SiteStatus, view wire.View) wire.SiteStatus {
	if last := status.View; last.Version <= view.Version || (view.Version > 0 && !view.SameHistory(last)) {
		status.View = view
	}
	status.Heard, status.Error = time.Now(), ""
	return status
}

// exchangeViews gives this site's view to every principal, and takes one only from an admin or a member.
func (l *Locator) exchangeViews(_ context.Context, r Request) (any, error) {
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
	if err := cmp.Or(wire.CheckLabel("site", theirs.Site), theirs.View.Check()); err != nil {
		return nil, err
	}
	l.sites.mu.Lock()
	defer l.sites.mu.Unlock()
	l.sites.forgetSilent()
	// A site of the config is believed only when it is asked.
	if _, told := l.sites.told[theirs.Site]; !told {
		guest, known := l.sites.guests[theirs.Site]
		if !known && len(l.sites.guests) >= MaxSites {
			return nil, fmt.Errorf("the node knows %d sites that it was not told of, which is the limit", MaxSites)
		}
		guest.Name = theirs.Site
		l.sites.guests[theirs.Site] = heardFrom(guest, theirs.View)
	}
	return ours, nil
}

// follow asks one locator of a site after another, and stays with the first that answers.
func (l *Locator) follow(ctx context.Context, site Site) {
	for answered, ticks := "", time.Tick(siteInterval); ; {
		var failure error
		var theirs wire.SiteView
		for _, address := range l.addressesOf(site, answered) {
			err := l.askSite(ctx, site, address, &theirs)
			if err == nil {
				answered, failure = address, nil
				break
			}
			if failure == nil || (errors.Is(err, ErrRefused) && !errors.Is(failure, ErrRefused)) {
				failure = err
			}
		}
		if ctx.Err() != nil {
			return
		}
		l.noteSite(site.Name, theirs.View, failure)
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (l *Locator) addressesOf(site Site, first string) (addresses []string) {
	l.sites.mu.Lock()
	view := l.sites.told[site.Name].View
	l.sites.mu.Unlock()
	own, _ := l.config.Gossip.View()
	candidates := append([]string{first}, site.Addresses...)
	for _, m := range view.Members {
		if m.Site == site.Name || view.Cluster != own.Cluster {
			candidates = append(candidates, m.Address)
		}
	}
	for _, address := range candidates {
		if address != "" && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (l *Locator) askSite(ctx context.Context, site Site, address string, theirs *wire.SiteView) error {
	view, _ := l.config.Gossip.View()
	body, err := introduction(wire.SiteView{Site: l.config.Self.Site, View: view})
	if err != nil {
		return err
	}
	*theirs = wire.SiteView{}
	if err := site.Line.ask(ctx, address, wire.KindSite, body, theirs); err != nil {
		return err
	}
	if err := site.Line.checkView(theirs.View); err != nil {
		return fmt.Errorf("%s: %w", address, err)
	}
	return nil
}

// introduction leaves the members' labels out of a view that would not fit in a request, and then the view itself.
func introduction(ours wire.SiteView) (json.RawMessage, error) {
	body, err := json.Marshal(ours)
	if len(body) > wire.MaxLocatorBody {
		ours.View.Members = slices.Clone(ours.View.Members)
		for i := range ours.View.Members {
			ours.View.Members[i].Labels = wire.Labels{}
		}
		body, err = json.Marshal(ours)
	}
	if len(body) > wire.MaxLocatorBody {
		return nil, nil
	}
	return body, err
}

func (l *Locator) noteSite(name string, view wire.View, failure error) {
	l.sites.mu.Lock()
	defer l.sites.mu.Unlock()
	last := l.sites.told[name]
	if failure != nil {
		if last.Error == "" {
			l.config.Logger.Warn("cannot reach a site, and will keep trying", "site", name, "error", failure.Error())
		}
		last.Error = failure.Error()
		l.sites.told[name] = last
		return
	}
	if last.Error != "" {
		l.config.Logger.Info("a site answers again", "site", name)
	}
	now := heardFrom(last, view)
	if l.sites.told[name] = now; now.View.Version != last.View.Version || !now.View.SameHistory(last.View) {
		_ = l.config.Store.Put(sitesKey, l.sites.told) // a failure stops the node
	}
}
