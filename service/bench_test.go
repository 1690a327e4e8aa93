package service

import (
	"io"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// quietEcho also publishes each message.
type quietEcho struct{ Base }

func (quietEcho) OnStart(Cluster, *Snapshot) error { return nil }

func (quietEcho) OnSessionMessage(s *ClientSession, msg []byte) {
	s.Offer(msg)
	_ = s.replica.Publish("s", msg)
}

type discardedStreams struct{ *fakeStreams }

func (discardedStreams) Append([]stream.Output) error { return nil }

func (quietEcho) OnTakeSnapshot(io.Writer) error { return nil }

// repeatingLog gives the same bytes for every position past the fake's.
type repeatingLog struct {
	*fakeLog
	entry control.Entry
}

func (l *repeatingLog) Read(LogPosition) (control.Entry, bool, error) { return l.entry, true, nil }

// echoer returns a function that has the agent echo one entry of 64-byte messages, and take their ack.
func echoer(t testing.TB, count int) (*rig, func()) {
	r := newRig(t, script{})
	r.agent.config.Factory = func() ClusteredService { return quietEcho{} }
	r.agent.config.Streams = discardedStreams{r.streams}
	r.limits.OutboxHardBytes, r.limits.OutboxTotalBytes = math.MaxInt32, math.MaxInt32
	r.command(control.JoinLog{})
	r.elect(1)
	r.apply(connect("a", 0, 1))
	log := &repeatingLog{fakeLog: r.log}
	r.agent.logAdapter.log = log
	b := messages(1, 1, slices.Repeat([]string{string(make([]byte, 64))}, count)...)
	b.Term, b.Number = r.term, r.number
	var encoder batch.Encoder
	return r, func() {
		log.entry = control.Entry{Term: r.term, Data: encoder.Encode(&b)}
		log.commit++
		if err := r.work(); err != nil {
			t.Fatal(err)
		}
		b.Number++
		b.Runs[0].Received += uint64(count)
		b.Runs[0].Messages.First += uint64(count)
	}
}

func TestTheAgentDoesNotAllocateForAMessageOrAnEntry(t *testing.T) {
	r, entry := echoer(t, 100)
	assert.Zero(t, testing.AllocsPerRun(100, entry))
	require.EqualValues(t, 101*100, r.agent.replica.sessions.byID[1].applied)
}

// One op is one message, decoded, echoed, published and acked.
func BenchmarkAgent(b *testing.B) {
	const perEntry = 1000
	_, entry := echoer(b, perEntry)
	b.ReportAllocs()
	b.ResetTimer()
	for i := 0; i < b.N; i += perEntry {
		entry()
	}
}
