package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type (
	// View is a cluster's Members, each a ViewMember, and the Leader that issued it in its Term. Of two views of
	// the SameHistory, that with the higher Version is the newer.
	View = wire.View
	// ViewMember is a member's ID and Address, whether it is a Voter, and its Site, Zone and Groups.
	ViewMember = wire.ViewMember
)

// Ask puts a request to a node's locator, whose handler for that kind answers it: see package locator. Question
// is sent as JSON, of 3 KiB at most, and the answer is decoded into answer. Either may be nil.
//
// It needs no quorum. It tries each known address once, until a node answers, and otherwise returns
// ErrUnavailable. So a node that fails midway leaves the request to be handled by another as well.
func Ask(ctx context.Context, config Config, kind string, question, answer any) error {
	r, err := locatorRequest(kind, question)
	if err != nil {
		return err
	}
	frame, err := r.frame(config.Cluster)
	if err != nil {
		return err
	}
	d, err := newDialer(config)
	if err != nil {
		return err
	}
	defer d.close()
	if answer == nil {
		answer = new(json.RawMessage)
	}
	var failures []error
	for _, address := range d.addresses(ctx, false) {
		l, response, err := d.ask(ctx, address, frame)
		if err == nil {
			_ = l.conn.Close()
			return decodeResult(address, response, answer)
		} else if isFinal(err) || ctx.Err() != nil {
			return err
		}
		failures = append(failures, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, cmp.Or(errors.Join(failures...), d.noAddress()))
}

func locatorRequest(kind string, body any) (_ request, err error) {
	args := wire.LocatorRequest{Kind: kind}
	if body != nil {
		args.Body, err = json.Marshal(body)
	}
	if len(args.Body) > wire.MaxLocatorBody {
		err = fmt.Errorf("the request has %d bytes of JSON, and may have %d", len(args.Body), wire.MaxLocatorBody)
	}
	return request{command: wire.CommandLocate, args: args}, err
}

// locateServer asks one node, once.
func (d *dialer) locateServer(ctx context.Context, cluster, address string, wish wire.ServerRequest) (location wire.ServerLocation, _ error) {
	r, err := locatorRequest(wire.KindServer, wish)
	if err == nil {
		err = r.toMember(ctx, d, cluster, address, &location)
	}
	if err == nil {
		err = location.View.Check()
	}
	return location, err
}

func newestView(answers map[MemberID]wire.StatusResult, leader MemberID) (view View) {
	if leader != 0 {
		return answers[leader].View
	}
	for _, answer := range answers {
		if answer.View.Version >= view.Version {
			view = answer.View
		}
	}
	return view
}

// newestSites goes by the members' clocks, which is good enough for what is only shown.
func newestSites(answers map[MemberID]wire.StatusResult) []SiteStatus {
	sites := map[string]SiteStatus{}
	for _, answer := range answers {
		for _, site := range answer.Sites {
			if best, known := sites[site.Name]; !known || site.Heard.After(best.Heard) {
				sites[site.Name] = site
			}
		}
	}
	return slices.SortedFunc(maps.Values(sites), func(a, b SiteStatus) int { return cmp.Compare(a.Name, b.Name) })
}
