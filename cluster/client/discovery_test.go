package client

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/lookup/lookuptest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func TestTheViewIsRefreshedAtTheClustersPaceAndForgetsWhoHasLeft(t *testing.T) {
	c := newScripted(t, "c", 4)
	seed, left, joined := c.addresses[0], c.addresses[1], c.addresses[3]
	c.issue(1, c.addresses[:3]...)
	c.change(func() { c.location.Heartbeat = time.Millisecond })
	r, err := NewReader(Config{Addresses: []string{seed}})
	require.NoError(t, err)
	defer r.Close()
	_, err = r.QueryStale(t.Context(), nil)
	require.NoError(t, err)
	known := func() []string { return r.replicas.connector.addresses(t.Context(), true) }
	assert.Contains(t, known(), left)

	c.issue(2, c.addresses[2], joined)
	want := []string{joined, c.addresses[2], seed}
	require.Eventually(t, func() bool { return slices.Equal(want, known()) }, patience, tick, "the leader, the other member, and the seed")
}

func TestAnAnswerThatIsBehindOrAStrangersChangesNothing(t *testing.T) {
	d, err := newConnector(Config{Addresses: []string{"seed:1"}})
	require.NoError(t, err)
	defer d.close()
	location := func(cluster string, incarnation Incarnation, version uint64, address, leader string) wire.ServerLocation {
		view := View{Cluster: cluster, Incarnation: incarnation, Version: version, Leader: 1, Members: []ViewMember{{ID: 1, Address: address}}}
		return wire.ServerLocation{View: view, Leader: leader, Locators: []string{address}}
	}
	assert.True(t, d.discovery.recordLocation(location("c", 7, 5, "now:1", "now:1")))
	for name, l := range map[string]wire.ServerLocation{
		"older": location("c", 7, 4, "old:1", "old:1"), "a guess": location("c", 7, 0, "old:1", ""),
		"another cluster": location("d", 7, 9, "old:1", "old:1"), "left over": location("c", 3, 9, "old:1", ""),
	} {
		assert.False(t, d.discovery.recordLocation(l), name)
		assert.Equal(t, []string{"now:1", "seed:1"}, d.addresses(t.Context(), true), name)
	}
	assert.True(t, d.discovery.recordLocation(location("c", 2, 1, "restored:1", "restored:1")))
	assert.Equal(t, []string{"restored:1", "seed:1"}, d.addresses(t.Context(), true))
}

func TestAnOldClusterThatStillHasALeaderDoesNotDisplaceTheRestoredOne(t *testing.T) {
	d, err := newConnector(Config{Addresses: []string{"seed:1"}})
	require.NoError(t, err)
	defer d.close()
	location := func(history Incarnation, address string) wire.ServerLocation {
		view := View{Cluster: "c", Incarnation: 9 - history, History: history, Version: 5, Leader: 1, Members: []ViewMember{{ID: 1, Address: address}}}
		return wire.ServerLocation{View: view, Leader: address, Locators: []string{address}}
	}
	assert.True(t, d.discovery.recordLocation(location(1, "old:1")))
	assert.True(t, d.discovery.recordLocation(location(2, "restored:1")))
	assert.False(t, d.discovery.recordLocation(location(1, "old:1")))
	assert.Equal(t, []string{"restored:1", "seed:1"}, d.addresses(t.Context(), true))
}

func TestAProcessThatOnlyWatchesKeepsItsViewAndItsCacheUpToDate(t *testing.T) {
	c := newScripted(t, "c", 2)
	c.issue(1, c.addresses[0])
	c.change(func() { c.location.Heartbeat = time.Millisecond })
	config := Config{Cluster: "c", Addresses: c.addresses[:1], CacheFile: filepath.Join(t.TempDir(), "cache")}
	w, err := WatchConfig(t.Context(), config, WatchOptions{})
	require.NoError(t, err)
	defer w.Close()
	c.issue(1, c.addresses...)
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(config.CacheFile)
		return strings.Contains(string(text), c.addresses[1])
	}, patience, tick)
}

func TestADeadAddressIsTriedLastByEverySessionThatSharesAView(t *testing.T) {
	c := newScripted(t, "c", 3)
	c.issue(2, c.addresses...)
	c.change(func() { c.down[c.addresses[0]] = true })
	config := Config{Addresses: c.addresses}
	c.dial(config)
	assert.Equal(t, c.addresses[:2], c.visited())
	c.dial(config)
	assert.Equal(t, c.addresses[1:2], c.visited())
}

func TestAConnectionThatFailsHasItsAddressTriedLast(t *testing.T) {
	c := newScripted(t, "c", 3)
	c.dial(Config{Addresses: c.addresses})
	c.issue(2, c.addresses...)
	c.visited()
	c.cut()
	var visits []string
	require.Eventually(t, func() bool { visits = c.visited(); return len(visits) > 0 }, patience, tick)
	assert.Equal(t, c.addresses[1], visits[0])
}

func TestSessionsShareOneLookupAndLeaveNoGoroutine(t *testing.T) {
	lookuptest.AwaitNoGoroutine(t, "client.(*discovery)") // of earlier tests
	c := newScripted(t, "c", 1)
	server := lookuptest.NewAddressServer(t, c.addresses...)
	config := Config{Cluster: "c", Lookup: Lookup{URL: server.URL, Interval: time.Hour}, CacheFile: filepath.Join(t.TempDir(), "cache")}
	var sessions []*Session
	for i := range 200 {
		config.Token, config.Listener = func(context.Context) (string, error) { return fmt.Sprint("token", i), nil }, func(Notice) {}
		sessions = append(sessions, c.dial(config))
	}
	require.Eventually(t, func() bool { return sessions[0].connector.discovery.view().Version > 0 }, patience, tick)
	assert.Equal(t, 1, server.Asked())
	c.change(func() { assert.LessOrEqual(t, len(c.wishes), 2, "requests to the locator") })
	for _, s := range sessions {
		require.NoError(t, s.Close(t.Context()))
	}
	_, err := Dial(t.Context(), Config{Cluster: "other", Lookup: config.Lookup})
	assert.ErrorIs(t, err, ErrRefused, "a source that has only strangers is a mistake")
	lookuptest.AwaitNoGoroutine(t, "client.(*discovery)", "client.(*listener)", "lookup.(*Watcher)")
}

func TestADialWithNoAddressNamesTheSourcesFault(t *testing.T) {
	config := Config{Lookup: Lookup{File: filepath.Join(t.TempDir(), "members")}, ReconnectTimeout: 1, Logger: new(testkit.Log).Logger(slog.LevelInfo)}
	reader, err := NewReader(config)
	require.NoError(t, err)
	defer reader.Close()
	_, dialErr := Dial(t.Context(), config)
	_, statusErr := Status(t.Context(), config)
	_, queryErr := reader.Query(t.Context(), nil)
	for _, err := range []error{dialErr, statusErr, queryErr} {
		assert.ErrorIs(t, err, ErrUnavailable)
		assert.ErrorContains(t, err, "members: no such file")
	}
}

func TestReadsGoWhereTheLocatorAndTheConfigSay(t *testing.T) {
	c, log := newScripted(t, "c", 4), new(testkit.Log)
	c.change(func() {
		slices.Reverse(c.location.Replicas)
		c.location.Replicas = c.location.Replicas[:3] // member 1 is behind
		for i, zone := range []string{"east", "west", "west", "north"} {
			c.location.View.Members[i].Zone = zone
		}
	})
	ask := func(wanted ReplicaConfig) (string, error) {
		r, err := NewReader(Config{Addresses: c.addresses[:1], Replica: wanted, ReconnectTimeout: 1, Logger: log.Logger(slog.LevelInfo)})
		require.NoError(t, err)
		defer r.Close()
		answer, err := r.QueryStale(t.Context(), nil)
		return string(answer.Payload), err
	}
	expect := func(wanted ReplicaConfig, member int) {
		t.Helper()
		got, err := ask(wanted)
		require.NoError(t, err)
		assert.Equal(t, c.addresses[member-1], got)
	}
	expect(ReplicaConfig{}, 4)
	expect(ReplicaConfig{Zone: "west"}, 3)
	expect(ReplicaConfig{Zone: "east"}, 1)
	expect(ReplicaConfig{Prefer: 2}, 2)
	expect(ReplicaConfig{Zone: "west", Prefer: 4}, 3)

	c.change(func() { c.down[c.addresses[2]], c.down[c.addresses[3]] = true, true })
	expect(ReplicaConfig{Zone: "west"}, 2)
	_, err := ask(ReplicaConfig{Zone: "north"})
	assert.ErrorIs(t, err, ErrUnavailable, "no other zone stands in")
	_, err = ask(ReplicaConfig{Zone: "south", Group: "risk"})
	assert.ErrorContains(t, err, "no member is known to be in the group risk and the zone south")
}

func TestALocatorWithoutALeaderDoesNotHaveTheLastWordOnAZone(t *testing.T) {
	cutOff, c := newScripted(t, "c", 2), newScripted(t, "c", 2)
	cutOff.change(func() {
		cutOff.location.Leader, cutOff.location.View.Members[1].Zone = "", "west"
		cutOff.down[cutOff.addresses[1]] = true // where the member was before it moved
	})
	c.change(func() { c.location.View.Members[1].Zone = "west" })
	r, err := NewReader(Config{Addresses: []string{cutOff.addresses[0], c.addresses[0]}, Replica: ReplicaConfig{Zone: "west"}, ReconnectTimeout: 1})
	require.NoError(t, err)
	defer r.Close()
	expect := func(address string) {
		t.Helper()
		answer, err := r.QueryStale(t.Context(), nil)
		require.NoError(t, err)
		assert.Equal(t, address, string(answer.Payload))
	}
	expect(c.addresses[1])

	c.change(func() { c.location.Leader = "" })
	r, err = NewReader(Config{Addresses: c.addresses[:1], Replica: ReplicaConfig{Zone: "west"}, ReconnectTimeout: 1})
	require.NoError(t, err)
	defer r.Close()
	expect(c.addresses[1]) // a stale query needs no leader anywhere
}

func TestATokenIsNotSentInTheClearToWhatASourceOrTheCacheNames(t *testing.T) {
	dir := t.TempDir()
	config := Config{Cluster: "c", Lookup: Lookup{File: filepath.Join(dir, "members")}, CacheFile: filepath.Join(dir, "cache"), Token: fixedToken, ReconnectTimeout: time.Hour}
	require.NoError(t, os.WriteFile(config.Lookup.File, []byte("sourced.test:1\n"), 0o600))
	cache, _ := openCache(discoveryKey{cluster: "c", cacheFile: config.CacheFile, lookup: config.Lookup}, nil)
	cache.save(clusterInfo{Cluster: "c", Addresses: []string{"cached.test:1"}})

	heard := map[string]func() ([]byte, error){}
	config.Dial = func(_ context.Context, address string) (net.Conn, error) {
		near, far := net.Pipe()
		heard[address] = inBackground(func() ([]byte, error) { return io.ReadAll(far) })
		return farPipe{near}, nil
	}
	_, err := Dial(t.Context(), config)
	assert.ErrorIs(t, err, ErrUntrusted)
	require.Len(t, heard, 2)
	for address, all := range heard {
		text, _ := all()
		assert.Empty(t, text, address)
	}
}
