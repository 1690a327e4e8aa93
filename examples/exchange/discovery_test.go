package main

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

var handedOut sync.Map

// spareAddresses are below the ports of outgoing connections, and those that cluster.Init takes.
func (w workspace) spareAddresses(count int) (addresses []string) {
	for attempt := 0; len(addresses) < count; attempt++ {
		require.Less(w, attempt, 500, "no free port")
		address := fmt.Sprint("127.0.0.1:", 19000+rand.N(1000))
		if _, taken := handedOut.LoadOrStore(address, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil {
			require.NoError(w, listener.Close())
			addresses = append(addresses, address)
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

// tradesOn is the condition that reports have come since it was made.
func (w workspace) tradesOn() func() bool {
	reports, _ := os.ReadFile(filepath.Join(w.dir, "reports.csv")) // at first there is none
	return w.reportsReach(len(reports) + 2000)
}

// finishSending requires that a slow sender still trades, and has the rest of its orders sent at full speed.
func (w workspace) finishSending(slow *process, send []string, seed, want string) {
	slow.signalWhen(syscall.SIGKILL, w.tradesOn())
	w.write("rest.yaml", fmt.Sprintf("addresses: [%q]\n", seed))
	require.Contains(w, w.succeed(append(send, "--config=rest.yaml")...), "Resuming")
	require.Equal(w, want, w.read("reports.csv"))
}

func TestEveryNodeMovesToANewAddressInTurnWhileAClientTradesOn(t *testing.T) {
	if testing.Short() {
		t.Skip("starts processes")
	}
	w := newWorkspace(t)
	want, _ := w.generate(15_000)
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
	// At this rate it outlasts the moves, however busy the machine is.
	send := []string{"send", "--orders=orders.csv", "--reports=reports.csv", "--session=gateway"}
	sender := w.start(append(send, "--config=gateway.yaml", "--rate=100")...)

	// The last hands over. Had it crashed as the leader, the client might not yet have heard of any new address.
	for i, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM} {
		nodes[i].signalWhen(signal, w.tradesOn())
		spare, name := w.spareAddresses(2), fmt.Sprintf("demo/node-%d.yaml", i+1)
		w.write(name, w.read(name)+fmt.Sprintf("client_address: %s\npeer_address: %s\n", spare[0], spare[1]))
		nodes[i], clients.Addresses = w.start("node", "--config", name), spare[:1]
		w.awaitStatus(clients, "the others have followed", allReady(3))
	}
	w.finishSending(sender, send, clients.Addresses[0], want)
}

func TestANodeJoinsWithOneSeed(t *testing.T) {
	if testing.Short() {
		t.Skip("starts processes")
	}
	w := newWorkspace(t)
	want, _ := w.generate(15_000)
	layout, err := cluster.Init(filepath.Join(w.dir, "demo"), 1)
	require.NoError(t, err)
	clients, err := client.LoadConfig(layout.Client)
	require.NoError(t, err)
	founder := w.start("node", "--config", layout.Nodes[0])
	send := []string{"send", "--orders=orders.csv", "--reports=reports.csv", "--session=gateway"}
	sender := w.start(append(send, "--config", layout.Client, "--rate=100")...)

	spare := w.spareAddresses(2)
	w.write("joiner.yaml", fmt.Sprintf("id: 2\ndir: data\nclient_address: %s\npeer_address: %s\nseeds: [%q]\n", spare[0], spare[1], clients.Addresses[0]))
	w.start("node", "--config=joiner.yaml")
	require.NoError(t, client.AddMember(w.Context(), clients, client.MemberChange{ID: 2}))
	w.awaitStatus(clients, "both are ready", allReady(2))

	// The joiner carries the cluster on by itself.
	require.NoError(t, client.RemoveMember(w.Context(), clients, client.MemberChange{ID: 1}))
	<-founder.ended
	w.finishSending(sender, send, spare[0], want)
	clients.Addresses = spare[:1]
	w.awaitStatus(clients, "the view has only the joiner", func(s client.ClusterStatus) bool { return s.Leader == 2 && len(s.View.Members) == 1 })
}
