package transport

import (
	"context"
	"log/slog"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// pair is two members with TLS, in simulated time. Member 1 dials.
type pair struct {
	network  *testkit.Network
	from, to end
}

func withPair(t *testing.T, test func(*testing.T, *pair)) {
	synctest.Test(t, func(t *testing.T) {
		p, dir, logger := &pair{network: testkit.NewMemoryNetwork(time.Millisecond)}, t.TempDir(), slog.New(slog.DiscardHandler)
		t.Cleanup(p.network.Close)
		authority, err := pki.NewAuthority(dir, testCluster.Name)
		require.NoError(t, err)
		addresses := map[lockstep.MemberID]members.Address{1: {Peer: "127.0.0.1:1"}, 2: {Peer: "127.0.0.2:1"}}
		for id, e := range map[lockstep.MemberID]*end{1: &p.from, 2: &p.to} {
			identity, host := pki.MemberIdentity(testCluster.Name, id), p.network.Host(id)
			_, err := authority.Issue(identity, time.Hour)
			require.NoError(t, err)
			keys, err := pki.Load(pki.FilesIn(dir, identity), pki.Identity{Cluster: testCluster.Name}, logger)
			require.NoError(t, err)
			listener, err := host.Listen(addresses[id].Peer)
			require.NoError(t, err)
			*e = end{messages: make(chan Frame, 100), Transport: New(Config{
				Cluster: testCluster, Member: id, Roster: members.NewRoster(addresses), Listener: listener, Keys: keys, Calls: new(peer.Server), Logger: logger,
				Dial: host.Dial,
			})}
			e.attach(nil)
			e.Serve()
			t.Cleanup(func() { assert.NoError(t, e.Close()) })
		}
		test(t, p)
	})
}

func (p *pair) impose(rule testkit.Rule) (lift func()) {
	rule.Match = func(testkit.Link) bool { return true }
	return p.network.Impose(rule)
}

func TestALinkIsBackSoonAfterALossOfAnyLengthAndLeavesNoConnectionBehind(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		link := p.from.Link(2)
		sendFor := func(d time.Duration) {
			for start := time.Now(); time.Since(start) < d; time.Sleep(30 * time.Millisecond) {
				send(link, Frame{Report: []byte(time.Now().Format(time.RFC3339Nano))})
				for len(p.to.messages) > 1 {
					<-p.to.messages
				}
			}
		}
		sendFor(time.Second)
		for loss := 300 * time.Millisecond; loss < time.Minute; loss += loss / 2 {
			lift := p.impose(testkit.Rule{Drop: true})
			sendFor(loss)
			if loss > 2*peer.IdleTimeout {
				require.Zero(t, p.to.Inbound())
			}
			lift()
			sendFor(2 * time.Second)
			sent, err := time.Parse(time.RFC3339Nano, string((<-p.to.messages).Report))
			require.NoError(t, err)
			require.Less(t, time.Since(sent), 100*time.Millisecond, "after a loss of %v", loss)
		}
		require.Equal(t, 1, p.to.Inbound())
	})
}

func TestNeitherASlowLinkNorALongRoundTripNorASlowReaderEndsALink(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.impose(testkit.Rule{BytesPerSecond: 32 << 10, Delay: 300 * time.Millisecond})
		arrived := make(chan int)
		p.to.Attach(Raft{OnFrame: func(_ ids.Replica, frame Frame) (func(), error) {
			arrived <- len(frame.Messages[0].Entries[1].Cmd)
			return nil, nil
		}})
		large := testFrame()
		large.Messages[0].Entries[1].Cmd = make([]byte, 2<<20)
		send(p.from.Link(2), large)
		time.Sleep(5 * time.Second)
		send(p.from.Link(2), large)
		// Each takes a minute on the way, and the first then waits as long again to be taken.
		time.Sleep(2 * time.Minute)
		require.Equal(t, 2<<20, <-arrived)
		require.Equal(t, 2<<20, <-arrived)
	})
}

func TestACallOutlastsASlowAnswerAndEndsWithTheNetwork(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		const answerBytes = 2 << 20
		slow := peer.Method[bool, []byte]{Name: "slow", MaxBytes: 2 * answerBytes}
		slow.Handle(p.to.config.Calls, func(context.Context, ids.Replica, bool) ([]byte, error) {
			time.Sleep(peer.IdleTimeout / 2)
			return make([]byte, answerBytes), nil
		})
		call, err := slow.Open(t.Context(), p.from.Dial, 2)
		require.NoError(t, err)
		defer call.Close()
		p.impose(testkit.Rule{BytesPerSecond: 32 << 10})
		answer, err := call.Ask(true)
		require.NoError(t, err)
		require.Equal(t, answerBytes, len(answer)) //nolint:testifylint // Len would print it

		call, err = slow.Open(t.Context(), p.from.Dial, 2)
		require.NoError(t, err)
		defer call.Close()
		p.impose(testkit.Rule{Drop: true})
		start := time.Now()
		_, err = call.Ask(true)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.Equal(t, 2*time.Second, time.Since(start))
	})
}
