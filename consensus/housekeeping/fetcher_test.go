package housekeeping

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// fetchRig has member 1 lack all the events that members 2 and 3 have, at a round trip of 30 ms.
type fetchRig struct {
	t             *testing.T
	network       *testkit.Network
	source, store *streamstore.Store
	heads         map[string]uint64
	addresses     map[lockstep.MemberID]string
	running       sync.WaitGroup
	// calls and received count what member 1 has dialled and read.
	calls, received atomic.Int64
}

func toMember(id lockstep.MemberID) func(testkit.Link) bool {
	return testkit.Around([]lockstep.MemberID{1}, []lockstep.MemberID{id})
}

func newFetchRig(t *testing.T, streams, events, eventBytes int) *fetchRig {
	open := func() *streamstore.Store {
		s, err := streamstore.Open(streamstore.Options{FS: vfs.NewMem(), Dir: "streams", Logger: quiet})
		require.NoError(t, err)
		t.Cleanup(s.Close)
		return s
	}
	r := &fetchRig{
		t: t, network: testkit.NewMemoryNetwork(0), source: open(), store: open(),
		heads: map[string]uint64{}, addresses: map[lockstep.MemberID]string{},
	}
	t.Cleanup(func() { r.network.Close(); r.running.Wait() })
	r.network.Impose(testkit.Rule{Match: func(testkit.Link) bool { return true }, Delay: 15 * time.Millisecond})
	var b stream.Builder
	payload := make([]byte, eventBytes)
	for i := range streams {
		name := fmt.Sprint("trades/", i)
		for range events {
			r.heads[name]++
			copy(payload, fmt.Sprint(name, r.heads[name]))
			b.Add(r.heads[name], lockstep.CallPosition{Entry: 1, Index: 1}, 1, payload)
			require.NoError(t, r.source.Append(b.Finish(nil, name)))
			r.source.Release(1)
		}
	}
	require.NoError(t, r.source.Sync())
	r.store.Join(1, 1, r.heads)
	r.serve(2)
	r.serve(3)
	return r
}

func (r *fetchRig) serve(id lockstep.MemberID) {
	address, err := r.network.Reserve(id)
	require.NoError(r.t, err)
	listener, err := r.network.Host(id).Listen(address)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = listener.Close() })
	r.addresses[id] = address
	server := new(peer.Server)
	(&Fetcher{Store: r.source}).Serve(server)
	r.running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			r.running.Go(func() {
				defer conn.Close()
				_ = server.Serve(r.t.Context(), conn, 1)
			})
		}
	})
}

type countingConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}

// fetch returns how long it took until member 1 had every event.
func (r *fetchRig) fetch() time.Duration {
	peers := func() []lockstep.MemberID { return []lockstep.MemberID{2, 3} }
	f := &Fetcher{
		Store: r.store, Peers: peers, OtherVoters: peers, Logger: quiet,
		ReadPosition: func(context.Context) (lockstep.Position, bool) { return 1, true },
		Dial: func(ctx context.Context, to lockstep.MemberID) (net.Conn, error) {
			r.calls.Add(1)
			conn, err := r.network.Host(1).Dial(ctx, r.addresses[to])
			return countingConn{conn, &r.received}, err
		},
	}
	begun := time.Now()
	r.running.Go(func() { f.Run(r.t.Context()) })
	ctx, cancel := context.WithTimeout(r.t.Context(), 4*time.Minute)
	defer cancel()
	require.NoError(r.t, testkit.Poll(ctx, 50*time.Millisecond, func() bool { return r.store.Incomplete() == 0 }))
	took := time.Since(begun)
	for name, last := range r.heads {
		for after := uint64(0); after < last; {
			want, wantPlace, err := r.source.Read(name, after, nil)
			require.NoError(r.t, err)
			got, place, err := r.store.Read(name, after, nil)
			require.NoError(r.t, err)
			require.True(r.t, bytes.Equal(want, got) && place == wantPlace, "%s after %d", name, after)
			after = place.After
		}
	}
	r.t.Log("fetched in", took)
	return took
}

func TestManySmallStreamsAreFetchedInAFewRoundTrips(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) { assert.Less(t, newFetchRig(t, 1500, 3, 100).fetch(), time.Second) })
}

func TestALargeStreamIsFetchedAtTheRateOfTheLink(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) { assert.Less(t, newFetchRig(t, 1, 1000, 60_000).fetch(), 5*time.Second) })
}

func TestABrokenFetchGoesOnFromWhereItWas(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r, all := newFetchRig(t, 2, 200, 10_000), func(testkit.Link) bool { return true }
		r.network.Impose(testkit.Rule{Match: all, BytesPerSecond: 1 << 20})
		for i := range 3 {
			time.AfterFunc(time.Duration(i+1)*time.Second, func() { r.network.Cut(all) })
		}
		r.fetch()
		assert.EqualValues(t, 4, r.calls.Load())
		assert.Less(t, r.received.Load(), int64(4_400_000))
	})
}

func TestASlowLinkThatMovesIsNotGivenUp(t *testing.T) {
	for name, other := range map[string]testkit.Rule{
		"the other is down": {Refuse: true}, "the other is silent": {Hold: true}, "the other is as slow": {BytesPerSecond: 50 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := newFetchRig(t, 1, 2, 2<<20) // each event takes longer than a first turn
				other.Match = toMember(3)
				r.network.Impose(other)
				r.network.Impose(testkit.Rule{Match: toMember(2), BytesPerSecond: 50 << 10})
				assert.Greater(t, r.fetch(), time.Minute)
				assert.Less(t, r.received.Load(), int64(8<<20), "less than half is lost by changing members")
			})
		})
	}
}

func TestAMemberThatTricklesIsLeftForAFasterOne(t *testing.T) {
	for name, c := range map[string]struct {
		// rates are those of members 2 and 3.
		rates [2]int64
		// otherDown is how long member 3 refuses calls.
		otherDown, within time.Duration
	}{
		"between answers":       {rates: [2]int64{64 << 10}, within: 4 * time.Second},
		"within an answer":      {rates: [2]int64{10 << 10}, within: 5 * time.Second},
		"the first was faster":  {rates: [2]int64{1 << 20, 64 << 10}, within: 14 * time.Second},
		"the other comes later": {rates: [2]int64{10 << 10}, otherDown: 10 * time.Second, within: 40 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := newFetchRig(t, 1, 160, 60_000)
				r.network.Impose(testkit.Rule{Match: toMember(2), BytesPerSecond: c.rates[0]})
				r.network.Impose(testkit.Rule{Match: toMember(3), BytesPerSecond: c.rates[1]})
				time.AfterFunc(c.otherDown, r.network.Impose(testkit.Rule{Match: toMember(3), Refuse: true}))
				assert.Less(t, r.fetch(), c.within)
			})
		})
	}
}

func TestAMemberThatStandsStillIsLeftForAnother(t *testing.T) {
	for name, after := range map[string]time.Duration{"from the start": 0, "in the middle": time.Second} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := newFetchRig(t, 2, 200, 10_000)
				r.network.Impose(testkit.Rule{Match: toMember(2), BytesPerSecond: 1 << 20})
				time.AfterFunc(after, func() { r.network.Impose(testkit.Rule{Match: toMember(2), Hold: true}) })
				assert.Less(t, r.fetch(), after+3*time.Second)
			})
		})
	}
}
