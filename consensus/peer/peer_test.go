package peer_test

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

type note struct {
	Text  string
	Count int
}

func (n *note) Validate() error {
	if n.Count < 0 {
		return errors.New("a negative count")
	}
	return nil
}

var echo = peer.Method[note, note]{Name: "echo", MaxBytes: 1 << 10}

// dialer reaches a server as replica 7, and sends why each call has ended.
func dialer(t *testing.T, server *peer.Server) (peer.Dialer, <-chan error) {
	ended := make(chan error, 10)
	return func(context.Context, lockstep.MemberID) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			ended <- server.Serve(t.Context(), far, 7)
		}()
		return near, nil
	}, ended
}

func TestEachRequestOfACallIsDecodedAfresh(t *testing.T) {
	var server peer.Server
	echo.Handle(&server, func(_ context.Context, from ids.Replica, n note) (note, error) {
		assert.Equal(t, ids.Replica(7), from)
		return n, nil
	})
	dial, _ := dialer(t, &server)
	stream, err := echo.Open(t.Context(), dial, 1)
	require.NoError(t, err)
	defer stream.Close()
	// Together they are far above the limit, which is for each.
	for _, n := range []note{{Text: strings.Repeat("a", 800), Count: 3}, {}, {Text: strings.Repeat("b", 800)}} {
		got, err := stream.Ask(n)
		require.NoError(t, err)
		assert.Equal(t, n, got)
	}
}

func TestABadRequestEndsItsCallAndReachesNoHandler(t *testing.T) {
	var server peer.Server
	echo.Handle(&server, func(_ context.Context, _ ids.Replica, n note) (note, error) {
		t.Errorf("the handler was given %+v", n)
		return n, nil
	})
	dial, ended := dialer(t, &server)
	for reason, request := range map[string]note{"above the limit": {Text: strings.Repeat("a", 2<<10)}, "a negative count": {Count: -1}} {
		_, err := echo.Call(t.Context(), dial, 1, request)
		require.Error(t, err)
		require.ErrorContains(t, <-ended, reason)
	}
	_, err := peer.Method[note, note]{Name: "other"}.Call(t.Context(), dial, 1, note{})
	require.Error(t, err)
	require.ErrorContains(t, <-ended, `unknown method "other"`)

	server.Admit = func() error { return assert.AnError }
	_, err = echo.Call(t.Context(), dial, 1, note{})
	require.Error(t, err)
	require.ErrorIs(t, <-ended, assert.AnError)
}

func TestACallEndsWithItsContextOrAfterSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var server peer.Server
		contexts := make(chan context.Context, 2)
		echo.HandleStream(&server, func(ctx context.Context, _ ids.Replica, _ note, _ func(note) error) error {
			contexts <- ctx
			return nil
		})
		dial, ended := dialer(t, &server)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		begun := time.Now()
		_, err := echo.Call(ctx, dial, 1, note{})
		require.Error(t, err)
		<-(<-contexts).Done()
		<-ended
		assert.Equal(t, time.Second, time.Since(begun))

		stream, err := echo.Open(t.Context(), dial, 1)
		require.NoError(t, err)
		defer stream.Close()
		require.NoError(t, stream.Send(note{}))
		stream.AwaitEnd()
		require.ErrorIs(t, <-ended, os.ErrDeadlineExceeded)
		assert.Equal(t, time.Second+peer.IdleTimeout, time.Since(begun))
	})
}

func TestForEachFollowsTheList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lists, changed, events := make(chan []ids.Replica, 1), make(chan struct{}), make(chan int, 10)
		lists <- []ids.Replica{2}
		go peer.ForEach(t.Context(), func() ([]ids.Replica, <-chan struct{}) { return <-lists, changed }, func(ctx context.Context, r ids.Replica) {
			events <- int(r)
			<-ctx.Done()
			events <- -int(r)
		})
		assert.Equal(t, 2, <-events)
		for _, step := range []struct {
			list  []ids.Replica
			event int
		}{{[]ids.Replica{2, 3}, 3}, {[]ids.Replica{3}, -2}} {
			lists <- step.list
			changed <- struct{}{}
			synctest.Wait()
			require.Len(t, events, 1)
			assert.Equal(t, step.event, <-events)
		}
	})
}
