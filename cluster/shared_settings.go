package cluster

import (
	"cmp"
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func (c Config) shared() wire.SharedSettings {
	return wire.SharedSettings{
		ElectionTimeout: c.ElectionTimeout, SessionTimeout: c.SessionTimeout, StallTimeout: c.StallTimeout,
		SnapshotBytes: c.SnapshotBytes, PreferredLeader: c.PreferredLeader, Limits: c.Limits,
	}
}

// adoptSettings takes the cluster's settings wherever own, the config before its defaults, leaves one out. A leader's
// limits and timeouts hold for everyone, so a node with a short config would otherwise change them by being elected.
func (n *nodeRun) adoptSettings(own wire.SharedSettings) error {
	theirs, found, err := n.dir.Records().JoinedSettings()
	if !found || err != nil {
		return err
	}
	c := n.config
	c.ElectionTimeout, c.SessionTimeout = cmp.Or(own.ElectionTimeout, theirs.ElectionTimeout), cmp.Or(own.SessionTimeout, theirs.SessionTimeout)
	c.StallTimeout, c.SnapshotBytes = cmp.Or(own.StallTimeout, theirs.StallTimeout), cmp.Or(own.SnapshotBytes, theirs.SnapshotBytes)
	c.PreferredLeader = cmp.Or(own.PreferredLeader, theirs.PreferredLeader)
	others := batch.AllLimits(&theirs.Limits)
	for i, limit := range batch.AllLimits(&own.Limits) {
		*limit.Value = cmp.Or(*limit.Value, *others[i].Value)
	}
	c.Limits = own.Limits
	c = c.withDefaults()
	if err := c.validate(); err != nil {
		return fmt.Errorf("with the settings that the node took from the cluster when it joined: %w; set that key in its config", err)
	}
	n.config = c
	return nil
}
