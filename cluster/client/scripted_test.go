package client

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/watch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const patience, tick = time.Minute, 2 * time.Millisecond

// scripted is a cluster whose nodes answer by themselves, from a location that the test sets. A query's answer
// is the address of the node.
type scripted struct {
	t         *testing.T
	addresses []string

	mu       sync.Mutex
	location wire.ServerLocation
	down     map[string]bool
	// visits has the address of each connection so far, and wishes the requests to the locators.
	visits   []string
	wishes   []wire.ServerRequest
	sessions []net.Conn
}

// newScripted has member 1 lead. Its heartbeat is so slow that only a cause, and no poll, refreshes a view.
func newScripted(t *testing.T, name string, nodes int) *scripted {
	c := &scripted{t: t, down: map[string]bool{}}
	c.location = wire.ServerLocation{View: View{Cluster: name, Incarnation: 7}, Heartbeat: time.Hour}
	for range nodes {
		n := newNode(t)
		c.addresses = append(c.addresses, n.address())
		go func() {
			for {
				conn, err := n.listener.Accept()
				if err != nil {
					return
				}
				context.AfterFunc(t.Context(), func() { _ = conn.Close() })
				go c.serve(conn, n.address())
			}
		}()
	}
	c.issue(1, c.addresses...)
	return c
}

func (c *scripted) change(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// issue makes the next view. The members are numbered from 1, and ranked in that order.
func (c *scripted) issue(leader MemberID, addresses ...string) {
	c.change(func() {
		l := &c.location
		l.View.Version++
		if leader != l.View.Leader {
			l.View.Term++
		}
		l.View.Leader, l.Leader, l.Locators, l.View.Members, l.Replicas = leader, addresses[leader-1], addresses, nil, nil
		for i, address := range addresses {
			l.View.Members = append(l.View.Members, ViewMember{ID: MemberID(i + 1), Address: address, Voter: true})
			l.Replicas = append(l.Replicas, wire.Replica{ID: MemberID(i + 1), Address: address})
		}
	})
}

// cut ends every session's connection.
func (c *scripted) cut() {
	c.change(func() {
		for _, conn := range c.sessions {
			_ = conn.Close()
		}
		c.sessions = nil
	})
}

// visited returns the addresses of the connections since it was last called.
func (c *scripted) visited() (visits []string) {
	c.change(func() { visits, c.visits = c.visits, nil })
	return visits
}

func (c *scripted) serve(conn net.Conn, address string) {
	defer conn.Close()
	var down bool
	c.change(func() { c.visits, down = append(c.visits, address), c.down[address] })
	if _, err := io.ReadFull(conn, make([]byte, len(wire.Magic)+1)); err != nil || down {
		return
	}
	for frames := wire.NewReader(conn); ; {
		frame, err := frames.Next(1 << 20)
		if err != nil {
			return
		}
		_, _ = conn.Write(c.answer(conn, address, frame))
	}
}

func (c *scripted) answer(conn net.Conn, address string, frame wire.Frame) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, e := c.location, new(wire.Encoder)
	cluster := ids.Cluster{Name: l.View.Cluster, Incarnation: l.View.Incarnation}
	switch frame.Kind {
	case schema.BodyAdmin:
		var request struct {
			Args struct{ Body wire.ServerRequest }
		}
		_ = json.Unmarshal(frame.Admin(), &request)
		wish := request.Args.Body
		c.wishes = append(c.wishes, wish)
		l.Replicas = slices.DeleteFunc(slices.Clone(l.Replicas), func(r wire.Replica) bool { return wish.Zone != "" && l.View.Member(r.ID).Zone != wish.Zone })
		result, _ := json.Marshal(l)
		response, _ := json.Marshal(wire.AdminResponse{Result: result})
		return e.Admin(response)
	case schema.BodyConnect:
		if hello, _ := frame.Connect(); hello.Cluster.Name != "" && hello.Cluster.Name != cluster.Name {
			return e.Refused(wire.Refused{Code: schema.RefusalWrongCluster, Text: "another cluster"})
		}
		if address != l.Leader {
			return e.Redirect(l.Leader)
		}
		c.sessions = append(c.sessions, conn)
		return e.Connected(wire.Connected{Cluster: cluster, Session: 1, Keepalive: time.Hour, Heartbeat: time.Hour, FirstReply: 1, Addresses: l.Locators})
	case schema.BodyRead, schema.BodyWatch:
		return e.Reading(wire.Reading{Cluster: cluster, Addresses: l.Locators})
	case schema.BodyWant:
		want, _ := frame.Want()
		return e.Push(watch.Push{Request: want.Request, Nonce: 1})
	case schema.BodyQuery:
		return e.Answer(wire.Answer{Payload: []byte(address)})
	case schema.BodyClose:
		return e.Closed(wire.Closed{Reason: CloseReason{Cause: ClosedByClient}})
	case schema.BodyRelease:
		_ = conn.Close()
	}
	return nil
}

func (c *scripted) dial(config Config) *Session {
	c.t.Helper()
	s, err := Dial(c.t.Context(), config)
	require.NoError(c.t, err)
	c.t.Cleanup(s.Detach)
	return s
}
