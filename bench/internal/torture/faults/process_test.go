package faults

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
)

func TestMain(m *testing.M) {
	Serve()
	os.Exit(m.Run())
}

func TestOnlyAChildThatEndsUnaskedIsReported(t *testing.T) {
	for name, end := range map[string]func(*child){
		"killed": (*child).kill, "finished": (*child).finish, "crashed": func(c *child) { c.instance.kill() },
	} {
		var death error
		idle := &slot{name: "idle", runs: 1, program: program{Crowd: new(workload.CrowdConfig)}}
		c, err := startChild(newProcesses(nil, t.TempDir()), idle, func(err error) { death = err })
		require.NoError(t, err)
		end(c)
		<-c.ended
		require.Equal(t, name == "crashed", death != nil, "%s: %v", name, death)
	}
}
