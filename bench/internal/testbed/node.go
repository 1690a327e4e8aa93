package testbed

import (
	"context"
	"log/slog"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/service"
)

// nodeSpec is all that a node is told. It is the first thing on a child's pipe.
type nodeSpec struct {
	ConfigFile    string
	Service       string
	SnapshotBytes int64
	BallastBytes  int64
	TimedMessages int64
	Harm          Harm

	Delayed, Spin, IgnoreDivergence bool
}

func (spec nodeSpec) start(ctx context.Context, factory func() service.ClusteredService, logger *slog.Logger) (*cluster.Node, error) {
	config, err := cluster.LoadConfig(spec.ConfigFile)
	if err != nil {
		return nil, err
	}
	config.SnapshotBytes, config.Logger = spec.SnapshotBytes, logger
	config.Spin, config.IgnoreDivergence = spec.Spin, spec.IgnoreDivergence
	if spec.Delayed {
		useDelayLines(&config)
	}
	if spec.BallastBytes == 0 {
		return cluster.Start(ctx, config, factory)
	}
	return cluster.Start(ctx, config, func() service.ClusteredService {
		return &ballasted{ClusteredService: factory(), size: spec.BallastBytes}
	})
}
