package load

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// numbers sends each message's number, and expects it back parts times.
type numbers struct {
	parts, seen int
	message     [8]byte
}

func (g *numbers) Message(n uint64) []byte {
	binary.LittleEndian.PutUint64(g.message[:], n)
	return g.message[:]
}

func (g *numbers) Check(n uint64, reply []byte) (bool, error) {
	if n == 0 {
		return false, nil
	}
	if binary.LittleEndian.Uint64(reply) != n {
		return false, errors.New("wrong content")
	}
	g.seen++
	return g.seen%max(g.parts, 1) == 0, nil
}

// fakeSession echoes. Its exported fields are set before use.
type fakeSession struct {
	// Answer gives the replies to a message, from its echo. Those without a number get the next.
	Answer func(echo client.Reply) []client.Reply
	// Room bounds the replies that wait, if it is set.
	Room int
	// Delay passes in each receive.
	Delay time.Duration
	// Stall passes in the send of message StallAt.
	Stall   time.Duration
	StallAt uint64

	mu            sync.Mutex
	sent, replies uint64
	waiting       []client.Reply
	mostWaiting   int
	closed        bool
	wake          chan struct{}
}

func (f *fakeSession) source(g *numbers) Source {
	f.wake = make(chan struct{}, 1)
	return Source{f, g}
}

func (f *fakeSession) signal() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *fakeSession) Send(_ context.Context, msg []byte) (uint64, error) {
	if f.sent+1 == f.StallAt {
		time.Sleep(f.Stall)
	}
	return f.TrySend(msg)
}

func (f *fakeSession) TrySend(msg []byte) (uint64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.Room > 0 && len(f.waiting) >= f.Room {
		return 0, client.ErrBackPressure
	}
	f.sent++
	replies := []client.Reply{{Cause: f.sent, Payload: slices.Clone(msg)}}
	if f.Answer != nil {
		replies = f.Answer(replies[0])
	}
	for _, reply := range replies {
		f.replies++
		if reply.Number == 0 {
			reply.Number = f.replies
		}
		f.waiting = append(f.waiting, reply)
	}
	f.mostWaiting = max(f.mostWaiting, len(f.waiting))
	f.signal()
	return f.sent, nil
}

func (f *fakeSession) ReceiveBatch(ctx context.Context, into []client.Reply) ([]client.Reply, error) {
	time.Sleep(f.Delay)
	for {
		f.mu.Lock()
		into = into[:copy(into[:cap(into)], f.waiting)]
		f.waiting = f.waiting[len(into):]
		closed := f.closed
		f.mu.Unlock()
		if len(into) > 0 {
			return into, nil
		}
		if closed {
			return into, &client.ClosedError{Reason: client.CloseReason{Cause: client.ClosedByClient}}
		}
		select {
		case <-f.wake:
		case <-ctx.Done():
			return into, ctx.Err()
		}
	}
}

func (f *fakeSession) Close(context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.signal()
	return nil
}

// mirror echoes a closed loop of numbers at no cost, which leaves that of the loop itself.
type mirror struct {
	sent, received uint64
	payloads       [maxBurst][8]byte
}

func (m *mirror) Send(_ context.Context, msg []byte) (uint64, error) { return m.TrySend(msg) }
func (m *mirror) Close(context.Context) error                        { return nil }

func (m *mirror) TrySend([]byte) (uint64, error) {
	m.sent++
	return m.sent, nil
}

func (m *mirror) ReceiveBatch(_ context.Context, into []client.Reply) ([]client.Reply, error) {
	for into = into[:0]; m.received < m.sent && len(into) < cap(into); {
		m.received++
		payload := binary.LittleEndian.AppendUint64(m.payloads[len(into)][:0], m.received)
		into = append(into, client.Reply{Number: m.received, Cause: m.received, Payload: payload})
	}
	if len(into) == 0 {
		return into, &client.ClosedError{Reason: client.CloseReason{Cause: client.ClosedByClient}}
	}
	return into, nil
}
