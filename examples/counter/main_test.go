package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestTheCountSurvivesAFailoverAndARestart(t *testing.T) {
	c := clustertest.Start(t, func() service.ClusteredService { return &counter{} }, clustertest.Options{})
	session := c.Dial()
	expect := func(count int) {
		replies, err := session.Call(t.Context(), nil)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(count), string(replies[0]))
	}
	expect(1)
	c.Stop(c.Leader())
	expect(2)
	_, err := client.Snapshot(t.Context(), c.ClientConfig())
	require.NoError(t, err)
	c.Restart(c.Members()...)
	expect(3)
}
