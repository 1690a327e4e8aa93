package outbox

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func TestEgressSeesEachReplyOnceAndOnlyWhenReleased(t *testing.T) {
	const total, perEntry = 50000, 50
	box, wake := New(1, run.Run{First: 1}), make(chan struct{}, 1)
	release := func(mark Mark) {
		box.Release(mark)
		select {
		case wake <- struct{}{}:
		default:
		}
	}
	var acked atomic.Uint64
	go func() {
		var held Mark
		defer func() { release(held) }()
		for n := uint64(1); n <= total; n++ {
			box.Append(n, fmt.Append(nil, n))
			if n%7 == 0 {
				box.Ack(acked.Load())
			}
			if n%perEntry == 0 {
				next := box.Publish(Update{Applied: n, Idle: true})
				release(held)
				held = next
			}
		}
	}()
	var cursor run.Cursor
	for next := uint64(1); next <= total; {
		view := box.Lock()
		require.Equal(t, view.Applied, view.End.Number)
		replies := view.Read(&cursor, 500)
		require.LessOrEqual(t, cursor.Number, view.Applied)
		idle := replies.Count == 0
		for ; replies.Count > 0; next++ {
			cause, payload := wire.SplitReply(replies.Next())
			require.Equal(t, next, cause)
			require.Equal(t, fmt.Sprint(next), string(payload))
		}
		box.Unlock()
		acked.Store(next - 1)
		if idle {
			<-wake
		}
	}
}

func TestABusyOutboxGivesBackTheMemoryOfABurst(t *testing.T) {
	const burst = 1 << 20
	for keep, kept := range map[int]bool{burst / 2: false, 4 * burst: true} {
		o := New(1, run.Run{First: 1})
		o.Append(0, make([]byte, burst))
		o.Append(0, []byte("unsent"))
		o.Publish(Update{Keep: keep})
		var egress run.Cursor
		o.published.Replies.Read(&egress, 1)

		o.Ack(1)
		o.Publish(Update{Keep: keep})
		require.Equal(t, kept, o.replies.Fits(burst/100))
		rest := o.published.Replies.Read(&egress, burst)
		require.EqualValues(t, 2, rest.First)
		require.Equal(t, "unsent", string(rest.Next()[8:]))
	}
}

func TestADiscardThatIsNotReleasedLeavesNoGap(t *testing.T) {
	o := New(1, run.Run{First: 1})
	o.Append(0, []byte("released, and not yet sent"))
	o.Release(o.Publish(Update{}))
	o.Append(0, []byte("held"))
	o.Discard()
	o.Publish(Update{})
	var egress run.Cursor
	require.Zero(t, o.published.Read(&egress, 100).Count)
	require.Zero(t, egress.Number)
	require.False(t, o.published.Empty)
}
