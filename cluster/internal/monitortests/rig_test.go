package monitortests

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

const patience = time.Minute

// subject echoes messages. It panics at one that starts with "panic", and sets a timer at "timer".
type subject struct {
	service.Base
	*quirks
	cluster service.Cluster
}

// quirks are one member's, across restarts.
type quirks struct {
	// hold keeps the service from starting, and from its next message, while it is locked.
	hold     sync.RWMutex
	arrivals atomic.Int64
	noImages atomic.Bool
}

func (q *quirks) pass() {
	q.arrivals.Add(1)
	q.hold.RLock()
	defer q.hold.RUnlock()
}

func (s *subject) OnStart(c service.Cluster, _ *service.Snapshot) error {
	s.pass()
	s.cluster = c
	return nil
}

func (s *subject) OnTakeSnapshot(io.Writer) error {
	if s.noImages.Load() {
		return errors.New("no image today")
	}
	return nil
}

func (s *subject) OnQuery(q service.Query) (service.Answer, error) { panic(string(q.Request)) }

func (s *subject) OnSessionMessage(from *service.ClientSession, msg []byte) {
	s.pass()
	switch {
	case strings.HasPrefix(string(msg), "panic"):
		panic(string(msg))
	case string(msg) == "timer":
		_ = s.cluster.ScheduleTimer(service.Timer{ID: 1, Deadline: s.cluster.Time().Add(time.Hour)})
	}
	from.Offer(msg)
}

// rig is a cluster as "lockstep init" makes it. Its members are indexed from 0.
type rig struct {
	t       *testing.T
	ctx     context.Context
	layout  cluster.Layout
	configs []cluster.Config
	clients client.Config
	quirks  []quirks
	nodes   []*cluster.Node
}

func newRig(t *testing.T, initialize func(string, int) (cluster.Layout, error), nodes int) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	t.Cleanup(cancel)
	layout, err := initialize(t.TempDir(), nodes)
	require.NoError(t, err)
	r := &rig{t: t, ctx: ctx, layout: layout, quirks: make([]quirks, nodes), nodes: make([]*cluster.Node, nodes)}
	for _, path := range layout.Nodes {
		config, err := cluster.LoadConfig(path)
		require.NoError(t, err)
		config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
		r.configs = append(r.configs, config)
	}
	r.clients, err = client.LoadConfig(layout.Admin)
	require.NoError(t, err)
	return r
}

func (r *rig) tryStart(i int) error {
	node, err := cluster.Start(r.ctx, r.configs[i], func() service.ClusteredService { return &subject{quirks: &r.quirks[i]} })
	if err == nil {
		r.nodes[i] = node
		r.t.Cleanup(func() { _ = node.Close() }) // tests that care ask for the error
	}
	return err
}

func (r *rig) start() *rig {
	r.t.Helper()
	for i := range r.configs {
		require.NoError(r.t, r.tryStart(i))
	}
	for i := range r.configs {
		r.awaitReady(i)
	}
	return r
}

func (r *rig) awaitReady(i int) {
	r.t.Helper()
	r.await("a node is ready", func() bool { return r.nodes[i].Status().Ready })
}

// hold returns what lets the service go on.
func (r *rig) hold(i int) func() {
	r.quirks[i].hold.Lock()
	release := sync.OnceFunc(r.quirks[i].hold.Unlock)
	r.t.Cleanup(release)
	return release
}

func (r *rig) await(what string, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(20 * time.Millisecond) {
		require.True(r.t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// roles returns a ready leader, and the member after it.
func (r *rig) roles() (leader, follower int) {
	r.t.Helper()
	r.await("there is a leader", func() bool {
		for i, node := range r.nodes {
			if s := node.Status(); s.Role == client.Leader && s.Ready {
				leader = i
				return true
			}
		}
		return false
	})
	return leader, (leader + 1) % len(r.nodes)
}

func (r *rig) dial() *client.Session {
	r.t.Helper()
	s, err := client.Dial(r.ctx, r.clients)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = s.Close(r.ctx) }) // the context is over by then
	return s
}

func (r *rig) call(s *client.Session, texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		_, err := s.Call(r.ctx, []byte(text))
		require.NoError(r.t, err)
	}
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (r *rig) get(i int, path string) answer {
	r.t.Helper()
	return r.ask(http.DefaultClient, r.request(i, path))
}

func (r *rig) request(i int, path string) *http.Request {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, r.layout.Pages[i]+path, nil)
	require.NoError(r.t, err)
	return request
}

func (r *rig) ask(with *http.Client, request *http.Request) answer {
	r.t.Helper()
	response, err := with.Do(request)
	require.NoError(r.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(r.t, err)
	return answer{response.StatusCode, response.Header, string(body)}
}

func (r *rig) query(text string) {
	r.t.Helper()
	reader, err := client.NewReader(r.clients)
	require.NoError(r.t, err)
	defer reader.Close()
	_, err = reader.Query(r.ctx, []byte(text))
	require.ErrorIs(r.t, err, client.ErrQuery)
}

// named is a node by itself, in a cluster of any name.
func named(t *testing.T, name string) *rig {
	t.Helper()
	r := newRig(t, cluster.Init, 1)
	c := &r.configs[0]
	c.Cluster, c.Dir, c.Members = name, t.TempDir(), nil
	r.clients = r.start().nodes[0].ClientConfig()
	return r
}

// hostile would be markup in a page, and commands in a terminal.
const hostile = `<script>document.title="x"</script><img src=x onerror=alert(1)>` + "\x1b[2J\u202e"

// complain has a node log a warning that quotes a client.
func (r *rig) complain(i int, text string) {
	r.t.Helper()
	r.await("a node has logged a client's text", func() bool {
		r.query(text)
		return strings.Contains(r.get(i, "").body, "panicked in OnQuery")
	})
}
