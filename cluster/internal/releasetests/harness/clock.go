//go:build !at_b0a0af2

package main

import (
	"time"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

func setClock(config *cluster.Config, _ *environment.Environment, now func() time.Time) {
	config.Clock = now
}
