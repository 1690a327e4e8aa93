//go:build at_b0a0af2

package main

import (
	"time"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// That release has no Config.Clock.
func setClock(_ *cluster.Config, env *environment.Environment, now func() time.Time) { env.Now = now }
