package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type (
	// View is who a cluster's members are, where, and who leads. See [lockstep.View].
	View = lockstep.View
	// ViewMember is one member in a View. See [lockstep.ViewMember].
	ViewMember = lockstep.ViewMember
)

// Ask puts a request to a node's locator, whose handler for that kind answers it: see package locator. Question
// is sent as JSON, of 3 KiB at most, and the answer is decoded into answer. Either may be nil.
//
// It needs no quorum. It tries each known address once, until a node answers, and otherwise returns
// ErrUnavailable. So a node that fails midway leaves the request to be handled by another as well.
func Ask(ctx context.Context, config Config, kind string, question, answer any) error {
	request, err := dial.LocatorRequest(config.Cluster, wire.LocatorRequest{Kind: kind}, question)
	if err != nil {
		return err
	}
	frame, err := request.Frame()
	if err != nil {
		return err
	}
	c, err := newConnector(config)
	if err != nil {
		return err
	}
	defer c.close()
	if answer == nil {
		answer = new(json.RawMessage)
	}
	served, failures, err := dial.Search{
		Addresses: func(ctx context.Context) []string { return c.addresses(ctx, false) },
		Try: func(ctx context.Context, address string) error {
			conn, response, err := c.dialer.Open(ctx, address, frame)
			if err != nil {
				return err
			}
			defer conn.Close()
			return dial.Stop(dial.DecodeResult(address, response, answer))
		},
	}.Round(ctx)
	if served {
		return nil
	} else if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, cmp.Or(dial.Join(failures), dial.NoAddress(c.discovery.source)))
}
