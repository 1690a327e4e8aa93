package testkit

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if parent := ParentOf("idler"); parent != nil {
		fmt.Print("last words")
		ExitWith(parent.Receive(new(int)))
	}
	if parent := ParentOf("parent"); parent != nil {
		ExitWith(keepStoppedChild(parent))
	}
	os.Exit(m.Run())
}

func keepStoppedChild(parent *Parent) error {
	if err := os.Unsetenv(RoleVariable); err != nil {
		return err
	}
	child, err := StartProcess(ProcessConfig{Role: "idler"})
	if err != nil {
		return err
	}
	child.Signal(syscall.SIGSTOP)
	if err := parent.Send(child.Pid()); err != nil {
		return err
	}
	return parent.Receive(new(int))
}

func TestAStoppedChildDiesWithItsParent(t *testing.T) {
	parent, err := StartProcess(ProcessConfig{Role: "parent"})
	require.NoError(t, err)
	defer parent.Kill()
	var pid int
	require.NoError(t, parent.Receive(&pid, Patience))
	awaitState := func(states string) {
		Await(t, "the state is one of "+states, func() bool {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
			_, state, _ := strings.Cut(string(stat), ") ")
			return strings.Contains(states, (state + "-")[:1])
		})
	}
	awaitState("T")

	parent.Kill()
	awaitState("Z-")
}

func TestTheEndOfAChildIsReportedWithItsOutput(t *testing.T) {
	child, err := StartProcess(ProcessConfig{Role: "idler"})
	require.NoError(t, err)
	defer child.Kill()
	child.Hangup()
	require.EqualError(t, child.Receive(new(int), Patience), "ended (exit status 1), having written:\nlast wordsEOF\n")
}
