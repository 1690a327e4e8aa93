package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// Format prepares data directories, once, before the cluster first starts. A node with peers refuses to
// start without it, since an empty directory may just as well be a disk that was lost or not mounted.
//
// Give it the config of one node, or those of all the cluster's nodes. A directory that is formatted by
// itself takes no part until a majority of the other members has recorded it, so that a member which has
// lost its disk cannot come back by being formatted again. Directories that are formatted together know
// each other, and any majority of them can start the cluster.
func Format(ctx context.Context, configs ...Config) error {
	founders, err := founderOptions(ctx, configs)
	if err != nil {
		return err
	}
	return configs[0].withDefaults().advise(datadir.Format(founders))
}

// founderOptions checks that the configs are those of one founder, or of all the founders of one cluster.
func founderOptions(ctx context.Context, configs []Config) (founders []datadir.Options, err error) {
	var members []MemberID
	for _, config := range configs {
		config = config.withDefaults()
		if err := config.validate(); err != nil {
			return nil, err
		}
		if len(config.Members) == 0 && !config.alone() {
			return nil, errors.New("the config lists no members, so the node is no founder; it joins a running cluster on an empty directory")
		}
		founders, members = append(founders, config.dirOptions(environment.From(ctx))), append(members, config.ID)
	}
	slices.Sort(members)
	if len(founders) == 0 || (len(founders) > 1 && slices.ContainsFunc(founders, func(o datadir.Options) bool {
		return o.Cluster != founders[0].Cluster || !slices.Equal(o.Founders(), members)
	})) {
		return nil, fmt.Errorf("formatting takes one config, or one for each member of one cluster, and was given those of members %v", members)
	}
	return founders, nil
}

// dirOptions is what a config that has its defaults says about the data directory.
func (c Config) dirOptions(env environment.Environment) datadir.Options {
	o := datadir.Options{
		Layout: datadir.Layout{FS: env.FS, Root: c.Dir}, SegmentBytes: env.SegmentBytes, Logger: c.Logger,
		Cluster: c.Cluster, Member: c.ID, Alone: c.alone(),
	}
	for _, m := range c.Members {
		o.Listed = append(o.Listed, datadir.Member(m))
	}
	return o
}
