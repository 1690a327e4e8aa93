package process

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
)

const parentVariable = "LOCKSTEP_TORTURE_TEST_PARENT"

func TestMain(m *testing.M) {
	Serve()
	if dir := os.Getenv(parentVariable); dir != "" {
		c, err := spawnIdle(dir, func(error) {})
		if err != nil {
			panic(err)
		}
		c.signal(syscall.SIGSTOP)
		fmt.Println(c.cmd.Process.Pid)
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	os.Exit(m.Run())
}

func spawnIdle(dir string, died func(error)) (*child, error) {
	return spawn(role{Events: filepath.Join(dir, "events"), Crowd: new(workload.CrowdConfig)}, filepath.Join(dir, "log"), nil, died)
}

func TestAStoppedChildDiesWithItsParent(t *testing.T) {
	parent := exec.Command(os.Args[0])
	parent.Env = append(os.Environ(), parentVariable+"="+t.TempDir())
	_, err := parent.StdinPipe()
	require.NoError(t, err)
	output, err := parent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, parent.Start())
	var pid int
	_, err = fmt.Fscan(output, &pid)
	require.NoError(t, err)
	awaitState := func(states ...string) {
		ctx, cancel := context.WithTimeout(t.Context(), check.Patience)
		defer cancel()
		require.NoError(t, check.Poll(ctx, pollInterval, func() bool {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
			_, state, _ := strings.Cut(string(stat), ") ")
			return strings.Contains(strings.Join(states, ""), (state + "-")[:1])
		}), "waiting for state %v", states)
	}
	awaitState("T")

	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	awaitState("Z", "-")
}

func TestOnlyAChildThatEndsUnaskedIsReported(t *testing.T) {
	for name, end := range map[string]func(*child){
		"killed": (*child).kill, "finished": (*child).finish, "crashed": func(c *child) { c.signal(os.Kill) },
	} {
		var death error
		c, err := spawnIdle(t.TempDir(), func(err error) { death = err })
		require.NoError(t, err)
		end(c)
		<-c.ended
		require.Equal(t, name == "crashed", death != nil, "%s: %v", name, death)
	}
}
