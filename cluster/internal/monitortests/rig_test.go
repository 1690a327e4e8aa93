package monitortests

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

const patience = testkit.Patience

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

// rig is a cluster as "lockstep init" makes it, with requests to its HTTP ports.
type rig struct {
	*testrig.Rig
	quirks  map[cluster.MemberID]*quirks
	browser *http.Client
}

func newRig(t *testing.T, initialize func(string, int) (cluster.Layout, error), nodes int) *rig {
	t.Helper()
	r := &rig{quirks: map[cluster.MemberID]*quirks{}, browser: http.DefaultClient}
	r.Rig = testrig.FromInit(t, initialize, nodes, func(id cluster.MemberID) service.ClusteredService { return &subject{quirks: r.quirks[id]} })
	for id := range r.Configs {
		r.quirks[id] = new(quirks)
	}
	return r
}

func (r *rig) start() *rig {
	r.T.Helper()
	r.StartAll()
	return r
}

func (r *rig) page(id cluster.MemberID) string { return r.Layout.Pages[id-1] }

// hold returns what lets the service go on.
func (r *rig) hold(id cluster.MemberID) func() {
	r.quirks[id].hold.Lock()
	release := sync.OnceFunc(r.quirks[id].hold.Unlock)
	r.T.Cleanup(release)
	return release
}

// roles returns a ready leader, and the member after it.
func (r *rig) roles() (leader, follower cluster.MemberID) {
	r.T.Helper()
	r.Await("there is a leader", func() bool {
		for id, node := range r.Nodes {
			if s := node.Status(); s.Role == client.Leader && s.Ready {
				leader = id
				return true
			}
		}
		return false
	})
	return leader, leader%cluster.MemberID(len(r.Nodes)) + 1
}

func (r *rig) call(s *client.Session, texts ...string) {
	r.T.Helper()
	for _, text := range texts {
		_, err := s.Call(r.Ctx, []byte(text))
		require.NoError(r.T, err)
	}
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (r *rig) get(id cluster.MemberID, path string) answer {
	r.T.Helper()
	return r.ask(r.browser, r.request(id, path))
}

func (r *rig) request(id cluster.MemberID, path string) *http.Request {
	r.T.Helper()
	request, err := http.NewRequestWithContext(r.Ctx, http.MethodGet, r.page(id)+path, nil)
	require.NoError(r.T, err)
	return request
}

func (r *rig) ask(with *http.Client, request *http.Request) answer {
	r.T.Helper()
	response, err := with.Do(request)
	require.NoError(r.T, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(r.T, err)
	return answer{response.StatusCode, response.Header, string(body)}
}

func (r *rig) query(text string) {
	r.T.Helper()
	reader, err := client.NewReader(r.Clients)
	require.NoError(r.T, err)
	defer reader.Close()
	_, err = reader.Query(r.Ctx, []byte(text))
	require.ErrorIs(r.T, err, client.ErrQuery)
}

// named is a node by itself, in a cluster of any name.
func named(t *testing.T, name string) *rig {
	t.Helper()
	r := newRig(t, cluster.Init, 1)
	c := r.Configs[1]
	c.Cluster, c.Dir, c.Members = name, t.TempDir(), nil
	r.Clients = r.start().Nodes[1].ClientConfig()
	return r
}

// hostile would be markup in a page, and commands in a terminal.
const hostile = `<script>document.title="x"</script><img src=x onerror=alert(1)>` + "\x1b[2J\u202e"

// complain has a node log a warning that quotes a client.
func (r *rig) complain(id cluster.MemberID, text string) {
	r.T.Helper()
	r.Await("a node has logged a client's text", func() bool {
		r.query(text)
		return strings.Contains(r.get(id, "").body, "panicked in OnQuery")
	})
}
