package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// seeds are the config's own addresses, or its source's. Nobody may change them.
func (d *dialer) seeds(ctx context.Context) []string {
	if !d.book.key.lookup.HasSource() {
		return d.listed // in this config's order, which may not be that of the book's first
	}
	d.book.awaitSource(ctx)
	return d.book.source.Addresses()
}

// addresses is the order in which to look for the leader. Until the cluster has been found, the seeds go
// first: they say which cluster is meant, and the rest only where it was.
func (d *dialer) addresses(ctx context.Context, found bool) []string {
	seeds := d.seeds(ctx)
	members, leader := d.book.members()
	if found {
		return d.book.deadLast(slices.Concat([]string{leader}, members, seeds))
	}
	return d.book.deadLast(slices.Concat(seeds, []string{leader}, members))
}

// noAddress is the error of a search that has nowhere to ask.
func (d *dialer) noAddress() error {
	if err := d.book.source.Err(); err != nil {
		return fmt.Errorf("no address is known: %w", err)
	}
	return errors.New("no address is known, since the lookup has yet to answer")
}

// isStranger reports whether a node is of no use to this client, however long it waits.
func isStranger(err error) bool {
	return refusedWith(err, schema.RefusalWrongCluster) || refusedWith(err, schema.RefusalUnsupportedVersion)
}

// excuse has a stranger at an address that was only remembered count as a member that is down. The address
// has passed to someone else, which is no mistake in the config.
func (d *dialer) excuse(ctx context.Context, address string, err error) error {
	if (isStranger(err) || errors.Is(err, ErrUntrusted)) && !slices.Contains(d.seeds(ctx), address) {
		return errors.New(err.Error())
	}
	return err
}
