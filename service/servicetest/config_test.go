package servicetest_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/servicetest"
)

// greeter answers with a value that it keeps outside its snapshot.
type greeter struct {
	service.Base
	flaw     string
	greeting string
	checks   int
}

func (g *greeter) OnStart(c service.Cluster, _ *service.Snapshot) error {
	if v, found := c.Config("greeting"); found && g.flaw != "forgets" {
		g.greeting = v.Text
	}
	return nil
}

func (g *greeter) OnConfigCheck(c service.ConfigChange) error {
	switch {
	case g.flaw == "counts":
		g.checks++
	case g.flaw == "panics":
		panic("oh")
	case c.Text == "go away":
		return errors.New("that is rude")
	}
	return nil
}

func (g *greeter) OnConfigChange(c service.ConfigChange) {
	if c.Name == "greeting" {
		g.greeting = c.Text
	}
}

func (g *greeter) OnSessionMessage(s *service.ClientSession, _ []byte) { s.Offer([]byte(g.greeting)) }

func (g *greeter) OnTakeSnapshot(w io.Writer) error {
	_, err := fmt.Fprint(w, g.checks)
	return err
}

// stopper ends a story at its first failure.
type stopper struct{}

func (stopper) Helper()                           {}
func (stopper) Fatalf(format string, args ...any) { panic(fmt.Errorf(format, args...)) }

func TestLiveConfiguration(t *testing.T) {
	story := func(flaw string) (failure error) {
		defer func() {
			if value := recover(); value != nil {
				failure = value.(error)
			}
		}()
		c := servicetest.Start(stopper{}, func() service.ClusteredService { return &greeter{flaw: flaw} }, servicetest.Options{})
		require.NoError(t, c.SetConfig("greeting", "hello"))
		require.ErrorContains(t, c.SetConfig("greeting", "go away"), "that is rude")
		require.ErrorContains(t, c.SetConfig("no good", ""), "is not a name")
		require.NoError(t, c.SetConfig("lockstep.max_sessions", "1"))
		s := c.Open(servicetest.Client{})
		c.Restart(0)
		require.Equal(t, "hello", string(s.Call(nil)[0]))
		require.NoError(t, c.DeleteConfig("greeting"))
		require.Empty(t, s.Call(nil)[0])
		c.Open(servicetest.Client{})
		return nil
	}
	require.ErrorContains(t, story(""), "as many sessions as its limits allow")
	require.ErrorContains(t, story("forgets"), "an instance loaded from a snapshot did something else")
	require.ErrorContains(t, story("counts"), "OnConfigCheck has changed the state")
	require.ErrorContains(t, story("panics"), "OnConfigCheck panicked: oh")
}
