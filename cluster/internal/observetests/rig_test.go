package observetests

import (
	"io"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/canonical"
)

func TestMain(m *testing.M) {
	if parent := testkit.ParentOf(nodeRole); parent != nil {
		testkit.ExitWith(serveAsNode(parent))
	}
	testkit.Main(m)
}

// tally numbers its messages, and logs and counts each.
type tally struct {
	service.Base
	cluster service.Cluster
	state   struct{ Messages int }
	calls   service.Counter
	total   service.Gauge
	sizes   service.Histogram
}

func newTally() service.ClusteredService { return new(tally) }

func (s *tally) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	s.cluster, s.calls, s.total = c, c.Counter("tally_calls_total", "Calls", "hook"), c.Gauge("tally_messages", "Messages ever")
	s.sizes = c.Histogram("tally_message_bytes", "Sizes", []float64{1, 10})
	err := canonical.Read(snapshot, &s.state)
	s.total.Set(float64(s.state.Messages))
	c.Logger().Info("the tally starts", "messages", s.state.Messages)
	return err
}

func (s *tally) OnTakeSnapshot(w io.Writer) error {
	s.cluster.Logger().Info("the tally is saved")
	return canonical.Write(w, &s.state)
}

func (s *tally) OnTerminate() { s.cluster.Logger().Info("the tally ends") }

func (s *tally) OnQuery(service.Query) (service.Answer, error) {
	s.cluster.Logger().Info("the tally is asked")
	s.calls.With("query").Inc()
	return service.Answer{}, nil
}

func (s *tally) OnSessionMessage(from *service.ClientSession, msg []byte) {
	s.state.Messages++
	s.cluster.Logger().Warn("tallied", "n", s.state.Messages)
	if string(msg) == "panic" {
		panic("as asked")
	}
	s.calls.With("message").Inc()
	s.total.Set(float64(s.state.Messages))
	s.sizes.Observe(float64(len(msg)))
	from.Offer(nil)
}

func call(t *testing.T, s *client.Session, times int, msg []byte) {
	t.Helper()
	for range times {
		_, err := s.Call(t.Context(), msg)
		require.NoError(t, err)
	}
}

var talliedLine = regexp.MustCompile(`msg=tallied .*position=\d+ call=\d+ cluster_time=\S+ n=(\d+)`)

// missing fails the test if a log has a message's line twice. It returns the numbers that have none.
func missing(t *testing.T, log string, messages int) (numbers []int) {
	t.Helper()
	seen := map[int]bool{}
	for _, match := range talliedLine.FindAllStringSubmatch(log, -1) {
		n, _ := strconv.Atoi(match[1])
		if seen[n] || n > messages {
			t.Fatalf("message %d of %d is logged once too often", n, messages)
		}
		seen[n] = true
	}
	for n := 1; n <= messages; n++ {
		if !seen[n] {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
