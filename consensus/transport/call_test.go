package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestADialEndsWithItsContext(t *testing.T) {
	for name, dial := range map[string]func(context.Context, string) (net.Conn, error){
		"while it connects": func(ctx context.Context, _ string) (net.Conn, error) { //nolint:unparam // the signature is Config.Dial's
			<-ctx.Done()
			return nil, ctx.Err()
		},
		"in the handshake": func(context.Context, string) (net.Conn, error) { //nolint:unparam // likewise
			near, _ := net.Pipe()
			return near, nil
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			from := New(Config{Cluster: testCluster, Member: 1, Dial: dial, Logger: slog.New(slog.DiscardHandler)})
			defer from.Cut()
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Millisecond, cancel)
			start := time.Now()
			_, err := from.DialAt("silent")(ctx, 2)
			assert.ErrorIs(t, err, context.Canceled, name)
			assert.Equal(t, time.Millisecond, time.Since(start), name)
		})
	}
}

func TestOnlyAGuestGetsPastVettingAndOnlyToTheGuestsServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := testkit.NewMemoryNetwork(0)
		defer network.Close()
		address, err := network.Reserve(2)
		require.NoError(t, err)
		listener, err := network.Host(2).Listen(address)
		require.NoError(t, err)
		forMembers, forGuests := peer.Method[string, string]{Name: "members"}, peer.Method[string, string]{Name: "guests"}
		echo := func(_ context.Context, from ids.Replica, text string) (string, error) {
			return fmt.Sprint(from, " ", text), nil
		}
		c := Config{
			Cluster: testCluster, Member: 2, Roster: members.NewRoster(map[lockstep.MemberID]members.Address{1: {}, 2: {}, 3: {}}), Listener: listener,
			Calls: new(peer.Server), Guests: new(peer.Server), Logger: slog.New(slog.DiscardHandler),
			Vet: func(_ io.ReadWriter, from ids.Replica, _ bool) error {
				if from == 3 {
					return errors.New("it has lost its data")
				}
				return nil
			},
		}
		forMembers.Handle(c.Calls, echo)
		forGuests.Handle(c.Guests, echo)
		to := New(c)
		to.Serve()
		defer to.Close()

		for name, c := range map[string]struct {
			id            lockstep.MemberID
			clusterID     lockstep.Incarnation
			member, guest bool
		}{
			"a member":            {1, testCluster.Incarnation, true, true},
			"one that is refused": {3, testCluster.Incarnation, false, true},
			"no member":           {4, testCluster.Incarnation, false, true},
			"a blank node":        {1, 0, false, true},
			"another cluster's":   {1, testCluster.Incarnation + 1, false, false},
		} {
			from := New(Config{
				Cluster: ids.Cluster{Name: testCluster.Name, Incarnation: c.clusterID}, Member: c.id,
				Dial: network.Host(c.id).Dial, Logger: slog.New(slog.DiscardHandler),
			})
			answers := func(method peer.Method[string, string], dial peer.Dialer, text string) bool {
				answer, err := method.Call(t.Context(), dial, 2, text)
				return err == nil && answer == fmt.Sprint(c.id, " ", text)
			}
			assert.Equal(t, c.member, answers(forMembers, from.DialAt(address), "hello"), name)
			assert.Equal(t, c.guest, answers(forGuests, from.DialAsGuest(address), "hello"), name)
			assert.False(t, answers(forMembers, from.DialAsGuest(address), "hello"), name)
			assert.False(t, answers(forGuests, from.DialAsGuest(address), strings.Repeat("x", maxGuestBytes)), name)
			from.Cut()
		}
	})
}
