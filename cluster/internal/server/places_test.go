package server

import (
	"bytes"
	"encoding/json"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func TestOnePrincipalsRequestsLeavePlacesForTheOthers(t *testing.T) {
	for name, c := range map[string]struct {
		limit         *limit
		sessions      int64
		places, alone int
	}{
		// A principal whose sessions are unlimited needs a connection for each.
		"connections":       {nil, 9900, 11000 + spareConnections, 10821},
		"a command's limit": {&limit{max: maxConfigReads, full: busy("full")}, 10, maxConfigReads, 57},
	} {
		t.Run(name, func(t *testing.T) {
			body, err := json.Marshal(wire.AdminRequest{Command: "wait"})
			require.NoError(t, err)
			first, err := wire.NewReader(bytes.NewReader(new(wire.Encoder).Admin(body))).Next(wire.ControlBytes)
			require.NoError(t, err)
			synctest.Test(t, func(t *testing.T) {
				var (
					running  sync.WaitGroup
					admitted atomic.Int64
					release  chan struct{}
				)
				wait := command{limit: c.limit, serve: func(*request) (any, error) {
					admitted.Add(1)
					<-release
					return nil, nil
				}}
				s := Server{
					Sessions: &Sessions{Link: control.NewLink(), Max: c.sessions}, Readers: new(Readers), Counters: new(measure.Counters),
					Operators: &Operators{commands: map[string]command{"wait": wait}},
				}
				gone, _ := net.Pipe()
				require.NoError(t, gone.Close())
				ask := func(principal string, times int) int {
					for range times {
						running.Go(func() { _ = s.dispatch(&client{conn: gone, first: first, who: auth.Principal{Name: principal}}) })
					}
					synctest.Wait()
					return int(admitted.Swap(0))
				}
				finish := func() {
					close(release)
					running.Wait()
				}

				release = make(chan struct{})
				assert.Equal(t, c.alone, ask("greedy", c.places))
				assert.Equal(t, 1, ask("other", 1))
				finish()

				release = make(chan struct{})
				assert.Equal(t, c.places, ask("", c.places+1), "all have come back, and without authentication only the limit holds")
				finish()
			})
		})
	}
}
