package consensus

import (
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// serveEgress runs the writer of a session that has all the credit it needs, and returns the client's end after the greeting.
func serveEgress(t *testing.T, box *outbox.Outbox) *wire.Reader {
	l := newLeader(t, slog.DiscardHandler)
	socket, client := net.Pipe()
	t.Cleanup(func() { _ = client.Close() })
	c := l.accept(l.newConnection(socket, nil, 0), box)
	c.grantReplies(1 << 40)
	go c.egress.run(time.Hour, t.Context().Done())
	frames := wire.NewReader(client)
	for _, kind := range []schema.Body{schema.BodyConnected, schema.BodyEgress} { // the second has the credit
		frame, err := frames.Next(wire.ControlBytes)
		require.NoError(t, err)
		require.Equal(t, kind, frame.Kind)
	}
	synctest.Wait()
	return frames
}

// receiveReplies requires them to come in order, and in frames that the protocol allows.
func receiveReplies(t *testing.T, frames *wire.Reader, last uint64) {
	for next := uint64(1); next <= last; {
		frame, err := frames.Next(wire.FrameBytes(wire.MaxMessageBytes))
		require.NoError(t, err)
		egress, err := frame.Egress()
		require.NoError(t, err)
		for replies := egress.Replies; replies.Count > 0; next++ {
			cause, _ := wire.SplitReply(replies.Next())
			require.Equal(t, next, cause)
		}
	}
}

func TestAClientThatDoesNotReadHoldsUpNoRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const replies = 100
		box := outbox.New(1, run.Run{First: 1})
		frames := serveEgress(t, box)
		for n := range uint64(replies) {
			box.Append(n+1, make([]byte, n))
			box.Release(box.Publish(outbox.Update{Applied: n + 1})).Push()
		}
		receiveReplies(t, frames, replies)
	})
}

func TestTheLargestReplyFitsAFrameWhateverComesBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box := outbox.New(1, run.Run{First: 1})
		frames := serveEgress(t, box)
		box.Append(1, make([]byte, wire.RunBytes-1<<10))
		box.Append(2, make([]byte, wire.MaxMessageBytes))
		box.Release(box.Publish(outbox.Update{Applied: 2})).Push()
		receiveReplies(t, frames, 2)
	})
}
