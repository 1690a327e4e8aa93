package client

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const nodeA, nodeB = "a.test:1", "b.test:1"

// answerFilter is a node's end of a connection, whose answers a test may delay or replace.
type answerFilter struct {
	net.Conn
	filter func(answer []byte) []byte
}

func (f answerFilter) Write(p []byte) (int, error) { return f.Conn.Write(f.filter(p)) }

func kindOf(answer []byte) schema.Body {
	frame, _ := wire.NewReader(bytes.NewReader(answer)).Next(len(answer))
	return frame.Kind
}

// twoNodes has node A lead, in simulated time.
func twoNodes(t *testing.T, filter func(address string, answer []byte) []byte) (*scripted, Config) {
	c := &scripted{t: t, location: wire.ServerLocation{View: View{Cluster: "c", Incarnation: 7}, Heartbeat: time.Hour}}
	c.issue(1, nodeA, nodeB)
	t.Cleanup(func() { time.Sleep(time.Minute) }) // for the answers that are still delayed
	return c, Config{Addresses: []string{nodeA, nodeB}, Shared: new(Shared), Dial: func(_ context.Context, address string) (net.Conn, error) {
		near, far := net.Pipe()
		go c.serve(answerFilter{far, func(answer []byte) []byte { return filter(address, answer) }}, address)
		return near, nil
	}}
}

func TestACrowdThatWaitsForASlowLeaderSharesOnePoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, config := twoNodes(t, func(_ string, answer []byte) []byte {
			if kindOf(answer) == schema.BodyConnected {
				time.Sleep(time.Second)
			}
			return answer
		})
		var dialling sync.WaitGroup
		for range 30 {
			dialling.Go(func() { c.dial(config) })
		}
		dialling.Wait()
		c.change(func() {
			assert.Len(t, c.sessions, 30, "none was interrupted")
			assert.NotEmpty(t, c.wishes)
			assert.Less(t, len(c.wishes), 30)
		})
	})
}

func TestAMemberThatNamesTheWrongLeaderDoesNotKeepAClientFromASlowOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		location, _ := json.Marshal(wire.ServerLocation{View: View{Cluster: "c", Incarnation: 7}, Leader: nodeB})
		wrong, _ := json.Marshal(wire.AdminResponse{Result: location})
		c, config := twoNodes(t, func(address string, answer []byte) []byte {
			if address == nodeA {
				time.Sleep(time.Second)
			}
			if kindOf(answer) == schema.BodyAdmin {
				return new(wire.Encoder).Admin(wrong)
			}
			return answer
		})
		c.dial(config)
		c.change(func() { assert.Len(t, c.sessions, 3, "two attempts were interrupted") })
	})
}

func TestAWatchLeavesASeedThatIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, config := twoNodes(t, func(address string, answer []byte) []byte {
			if address == nodeA && kindOf(answer) == schema.BodyReading {
				return new(wire.Encoder).Refused(wire.Refused{Code: schema.RefusalBusy})
			}
			return answer
		})
		config.Addresses = []string{nodeA}
		w, err := WatchConfig(t.Context(), config, WatchOptions{})
		require.NoError(t, err)
		w.Close()
	})
}

func TestAReaderWaitsOutOnlyOneOfItsConnectionsToASilentMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var silent atomic.Bool
		_, config := twoNodes(t, func(address string, answer []byte) []byte {
			time.Sleep(time.Millisecond)
			if address == nodeA && silent.Load() {
				time.Sleep(2 * dial.DefaultSilence)
			}
			return answer
		})
		r, err := NewReader(config)
		require.NoError(t, err)
		defer r.Close()
		query := func(atOnce int) time.Duration {
			var querying sync.WaitGroup
			start := time.Now()
			for range atOnce {
				querying.Go(func() {
					_, err := r.Query(t.Context(), nil)
					assert.NoError(t, err)
				})
			}
			querying.Wait()
			return time.Since(start)
		}
		query(4)
		silent.Store(true)
		require.Greater(t, query(1), dial.DefaultSilence)
		require.Less(t, query(4), dial.DefaultSilence)
	})
}
