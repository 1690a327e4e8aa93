package cluster

import (
	"context"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// The cases share a cluster, whose first election takes seconds, and none of them may cause another.
func TestOverloadCostsNeitherMemoryNorAnElection(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves a gigabyte")
	}
	t.Parallel()
	f := startProcessCluster(t, onOwnLoopback(Init), 0)
	term := f.status(f.leader).Term
	for _, c := range []struct {
		name string
		run  func(*processCluster)
	}{
		{"one session, tiny messages", func(f *processCluster) { f.flood(1, 16, 48*mib) }},
		{"one session, maximal messages", func(f *processCluster) { f.flood(1, mib, 64*mib) }},
		{"many sessions, tiny messages", func(f *processCluster) { f.flood(40, 16, 160*mib) }},
		{"many sessions, maximal messages", func(f *processCluster) { f.flood(200, mib, 160*mib) }},
		{"a frozen peer", func(f *processCluster) {
			follower := f.follower()
			follower.process.Signal(syscall.SIGSTOP)
			f.outrun(f.leader, func() { follower.process.Signal(syscall.SIGCONT) })
		}},
		{"a peer with a frozen disk", func(f *processCluster) {
			f.follower().order("freeze disk")
			f.outrun(f.follower(), func() { f.follower().order("thaw disk") })
		}},
		{"connections that are opened and abandoned", (*processCluster).churn},
	} {
		require.True(t, t.Run(c.name, func(t *testing.T) {
			own := *f
			own.t = t
			c.run(&own)
			for _, member := range f.children {
				require.Equal(t, term, own.status(member).Term)
			}
		}))
	}
	f.stop()
}

func (f *processCluster) requireMemory(c *child, bound int) {
	used := c.order("measure")
	f.t.Logf("member %d uses %d MiB", c.config.ID, used/mib)
	require.Less(f.t, used, bound)
}

// flood offers a slow service messages without limit: each round goes on until every session is pushed back.
func (f *processCluster) flood(count, size, memory int) {
	f.orderAll("slow")
	sessions, sent, message := dialAll(f.t, f.clients, count), make([]uint64, count), make([]byte, size)
	for range 4 {
		for i, s := range sessions {
			number, err := s.TrySend(message)
			for ; err == nil; number, err = s.TrySend(message) {
				sent[i] = number
			}
			require.ErrorIs(f.t, err, client.ErrBackPressure)
		}
		f.requireMemory(f.leader, memory)
		// The log runs only a few batches ahead of the service, and each may bring a report from every member.
		// The two positions are not read at one instant.
		commit := f.status(f.leader).CommitPosition
		require.Less(f.t, commit, f.status(f.leader).AppliedPosition+30)
		f.awaitApplied(f.leader, commit)
	}

	// A few stay for all that they sent. The others leave, and must not take the leader's room with them.
	gone, cancel := context.WithCancel(f.ctx)
	cancel()
	staying := min(count, 4)
	for _, s := range sessions[staying:] {
		_ = s.Close(gone)
	}
	f.orderAll("fast")
	for i, s := range sessions[:staying] {
		requireCount(f.t, s, sent[i])
		for range mib / size {
			_, err := s.TrySend(message[:size-min(size/2, 8)])
			require.NoError(f.t, err, "the pressure has not ended")
		}
		requireCount(f.t, s, sent[i]+uint64(mib/size))
		require.NoError(f.t, s.Close(f.ctx))
	}
	// The leader may still be reading what the others had written before they left.
	testkit.Await(f.t, "the leader has given the memory back", func() bool { return f.leader.order("measure") < 48*mib })
}

// outrun sends far more than a member may hold for a follower that takes nothing, and then lets that catch up.
func (f *processCluster) outrun(measured *child, thaw func()) {
	const messages = 160
	s, message := dialAll(f.t, f.clients, 1)[0], make([]byte, mib)
	for range messages {
		_, err := s.Send(f.ctx, message)
		require.NoError(f.t, err)
	}
	requireCount(f.t, s, messages)
	f.requireMemory(measured, 128*mib)
	thaw()
	// The leader sends a follower that is behind about a megabyte with each commit.
	target := f.status(f.leader).CommitPosition
	testkit.Await(f.t, "the follower has caught up", func() bool {
		requireCount(f.t, s, messages)
		return f.status(f.follower()).AppliedPosition >= target
	})
}

// churn asks for sessions and hangs up, at once or after the answer. Those that were opened stay until they expire.
func (f *processCluster) churn() {
	const connections = 1500
	healthy, before := dialAll(f.t, f.clients, 1)[0], f.leader.order("measure")
	for i := range connections {
		conn, err := net.Dial("tcp", f.leader.config.Members[f.leader.config.ID-1].ClientAddress)
		require.NoError(f.t, err)
		hello := new(wire.Encoder).Connect(wire.Connect{Token: [32]byte{byte(i), byte(i >> 8)}, Connection: 1})
		_, err = conn.Write(slices.Concat([]byte(wire.Magic), []byte{wire.Version}, hello))
		require.NoError(f.t, err)
		if i%100 == 0 {
			rawClient{t: f.t, conn: conn, frames: wire.NewReader(conn)}.await(schema.BodyConnected)
			requireCount(f.t, healthy, 0)
		}
		require.NoError(f.t, conn.Close())
	}
	testkit.Await(f.t, "each has left 2 KiB at most", func() bool { return f.leader.order("measure") < before+connections*(2<<10) })
}

func TestConnectionsCannotTakeTheDescriptorsThatANodeNeeds(t *testing.T) {
	t.Parallel()
	const files = 160
	f := startProcessCluster(t, onOwnLoopback(InitTLS), files)

	var sessions []*client.Session
	for {
		s, err := client.Dial(f.ctx, f.clients)
		if err != nil {
			require.ErrorIs(t, err, client.ErrRefused)
			require.ErrorContains(t, err, "file descriptors")
			break
		}
		context.AfterFunc(t.Context(), func() { _ = s.Close(t.Context()) })
		sessions = append(sessions, s)
	}
	require.Greater(t, len(sessions), files/4)
	_, err := client.Snapshot(f.ctx, f.clients)
	require.NoError(t, err, "an operator still gets in")

	// Idle connections try for the rest, while segments roll over, images are taken and copied, and a peer comes back.
	follower := f.follower()
	follower.stop()
	var idle []net.Conn
	crowd := func() {
		for _, address := range f.clients.Addresses {
			for range files {
				if conn, err := net.DialTimeout("tcp", address, time.Second); err == nil {
					idle = append(idle, conn)
				}
			}
		}
	}
	disperse := func() {
		for _, conn := range idle {
			_ = conn.Close()
		}
	}
	defer disperse()
	before, s, message := f.status(f.leader), sessions[0], make([]byte, 100<<10)
	for round := range uint64(2) {
		crowd()
		for i := range uint64(20) {
			_, err := s.Send(f.ctx, message)
			require.NoError(t, err)
			requireCount(t, s, 20*round+i+1)
		}
		if round == 0 {
			// From here on nothing is committed unless the member that comes back can connect.
			f.children[follower.config.ID-1] = startChild(t, f.paths[follower.config.ID-1], files)
			f.children[int(follower.config.ID)%len(f.children)].stop()
		}
	}
	disperse()
	testkit.Await(t, "images are taken and the log is trimmed", func() bool {
		_, err := client.Snapshot(f.ctx, f.clients)
		require.NoError(t, err)
		after := f.status(f.leader)
		return after.ImagePosition > before.ImagePosition && after.FirstPosition > before.CommitPosition
	})
	f.stop()
}
