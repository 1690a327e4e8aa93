package client

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/watch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// A bubble fails if it shares a channel with another, or if a goroutine outlives it.
func TestClientsWithOneAddressRunInBubblesSideBySide(t *testing.T) {
	for i := range 4 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				c := &scripted{t: t, location: wire.ServerLocation{View: View{Cluster: "c", Incarnation: 7}, Heartbeat: time.Second}}
				c.issue(1, "node.test:1")
				config := Config{Addresses: []string{"node.test:1"}, Listener: func(Notice) {}}
				config.Dial = func(_ context.Context, address string) (net.Conn, error) {
					near, far := net.Pipe()
					go c.serve(far, address)
					return near, nil
				}
				s, err := Dial(t.Context(), config)
				require.NoError(t, err)
				r, err := NewReader(config)
				require.NoError(t, err)
				_, err = r.QueryStale(t.Context(), nil)
				require.NoError(t, err)

				c.issue(1, "node.test:1", "node.test:2")
				time.Sleep(time.Minute)
				assert.Len(t, s.connector.discovery.view().Members, 2)
				r.Close()
				assert.NoError(t, s.Close(t.Context()))
			})
		})
	}
}

func TestAWatchWhoseNodeDoesNotReadStillHonoursAReceivesContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		config := Config{Addresses: []string{"node.test:1"}, Dial: func(context.Context, string) (net.Conn, error) { return near, nil }}
		started := inBackground(func() (*ConfigWatch, error) { return WatchConfig(t.Context(), config, WatchOptions{}) })
		_, err := io.ReadFull(far, make([]byte, len(wire.Magic)+1))
		require.NoError(t, err)
		p := &peer{t: t, conn: far, frames: wire.NewReader(far)}
		p.await(schema.BodyWatch)
		p.say(p.Reading(wire.Reading{}))
		want, err := p.await(schema.BodyWant).Want()
		require.NoError(t, err)
		p.say(p.Push(watch.Push{Request: want.Request, Nonce: 1}))
		w, err := started()
		require.NoError(t, err)
		defer w.Close()
		_, err = w.Receive(t.Context())
		require.NoError(t, err)

		go w.Ack()
		synctest.Wait() // the ack is stuck in its write
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = w.Receive(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestTheAddressServerIsReachedThroughDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dialled := make(chan string, 1)
		config := Config{Lookup: Lookup{URL: "http://localhost:1/members"}, Logger: slog.New(slog.DiscardHandler)}
		config.Dial = func(_ context.Context, address string) (net.Conn, error) {
			dialled <- address
			return nil, io.ErrClosedPipe
		}
		_, err := Status(t.Context(), config)
		assert.ErrorIs(t, err, io.ErrClosedPipe)
		assert.Equal(t, "localhost:1", <-dialled)
	})
}
