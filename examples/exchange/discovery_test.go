package main

import (
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// spareAddresses are below the ports of outgoing connections, and above those that cluster.Init takes.
func (w workspace) spareAddresses(count int) (addresses []string) {
	for attempt := 0; len(addresses) < count; attempt++ {
		require.Less(w, attempt, 500, "no free port")
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 32700+rand.N(68))); err == nil {
			defer listener.Close()
			addresses = append(addresses, listener.Addr().String())
		}
	}
	return addresses
}

func (w workspace) awaitStatus(config client.Config, what string, condition func(client.ClusterStatus) bool) (status client.ClusterStatus) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		status, err := client.Status(w.Context(), config)
		if err == nil && condition(status) {
			return status
		}
		require.True(w, time.Now().Before(deadline), "gave up waiting until %s: %+v, %v", what, status, err)
	}
}

func allReady(members int) func(client.ClusterStatus) bool {
	return func(status client.ClusterStatus) bool {
		ready := 0
		for _, m := range status.Members {
			if m.Ready && status.View.Member(m.ID).Address == m.Address {
				ready++
			}
		}
		return ready == members
	}
}

func TestEveryNodeMovesToANewAddressInTurnWhileAClientTradesOn(t *testing.T) {
	if testing.Short() {
		t.Skip("starts processes")
	}
	w := newWorkspace(t)
	want, _ := w.generate(8000)
	layout, err := cluster.Init(filepath.Join(w.dir, "demo"), 3)
	require.NoError(t, err)
	clients, err := client.LoadConfig(layout.Client)
	require.NoError(t, err)
	var nodes []*process
	for _, config := range layout.Nodes {
		nodes = append(nodes, w.start("node", "--config", config))
	}
	w.awaitStatus(clients, "the cluster is up", allReady(3))
	w.write("gateway.yaml", fmt.Sprintf("addresses: [%q]\n", clients.Addresses[0]))
	sender := w.start("send", "--config=gateway.yaml", "--orders=orders.csv", "--reports=reports.csv", "--rate=800")

	for i, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL} {
		nodes[i].signalWhen(signal, w.reportsReach(len(want)*(i+1)/6))
		spare, name := w.spareAddresses(2), fmt.Sprintf("demo/node-%d.yaml", i+1)
		w.write(name, w.read(name)+fmt.Sprintf("client_address: %s\npeer_address: %s\n", spare[0], spare[1]))
		nodes[i], clients.Addresses = w.start("node", "--config", name), spare[:1]
		w.awaitStatus(clients, "the others have followed", allReady(3))
	}
	<-sender.ended
	require.NoError(t, sender.err, "%s", &sender.output)
	require.Equal(t, want, w.read("reports.csv"))
}

func TestANodeJoinsWithOneSeed(t *testing.T) {
	if testing.Short() {
		t.Skip("starts processes")
	}
	w := newWorkspace(t)
	want, _ := w.generate(2000)
	layout, err := cluster.Init(filepath.Join(w.dir, "demo"), 1)
	require.NoError(t, err)
	clients, err := client.LoadConfig(layout.Client)
	require.NoError(t, err)
	founder := w.start("node", "--config", layout.Nodes[0])
	sender := w.start("send", "--config", layout.Client, "--orders=orders.csv", "--reports=reports.csv", "--rate=500")

	spare := w.spareAddresses(2)
	w.write("joiner.yaml", fmt.Sprintf("id: 2\ndir: data\nclient_address: %s\npeer_address: %s\nseeds: [%q]\n", spare[0], spare[1], clients.Addresses[0]))
	w.start("node", "--config=joiner.yaml")
	require.NoError(t, client.AddMember(w.Context(), clients, client.MemberChange{ID: 2}))
	w.awaitStatus(clients, "both are ready", allReady(2))

	// The joiner carries the cluster on by itself, and the client finds it there.
	require.NoError(t, client.RemoveMember(w.Context(), clients, client.MemberChange{ID: 1}))
	<-founder.ended
	<-sender.ended
	require.NoError(t, sender.err, "%s", &sender.output)
	require.Equal(t, want, w.read("reports.csv"))
	clients.Addresses = spare[:1]
	w.awaitStatus(clients, "the view has only the joiner", func(s client.ClusterStatus) bool { return s.Leader == 2 && len(s.View.Members) == 1 })
}
