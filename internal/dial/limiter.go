package dial

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// maxOpening is how many connections a Limiter lets be opened to one address at a time.
	maxOpening = 32
	// answerGrace is how long one keeps its slot after its request has left. An answer may wait for much
	// else than the node's CPU.
	answerGrace = 200 * time.Millisecond
)

// Limiter queues the connections that are opened to each address. If thousands of sessions shook hands at once after
// a failover, each would take so long that one end gave up, and they would all start again.
//
// The zero value is ready to use. A nil Limiter limits nothing.
type Limiter struct {
	mu sync.Mutex
	// queues has one for each address that is being dialled.
	queues map[string]*queue
}

type queue struct {
	slots chan struct{}
	// Limiter.mu guards these. Those who wait share the next timeout, or else a node that is frozen would cost
	// them one timeout for every maxOpening ahead of them.
	users       int
	nextTimeout *timeout
}

// timeout has its err set before done is closed.
type timeout struct {
	done chan struct{}
	err  error
}

// do calls open when a slot is free. Open may release the slot early, from any goroutine.
func (l *Limiter) do(ctx context.Context, address string, open func(release func()) error) error {
	if l == nil {
		return open(func() {})
	}
	q, shared := l.join(address)
	defer l.leave(address, q)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-shared.done:
		return shared.err
	case q.slots <- struct{}{}:
	}
	release := sync.OnceFunc(func() { <-q.slots })
	defer release()
	err := open(release)
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && ctx.Err() == nil {
		l.mu.Lock()
		q.nextTimeout.err = err
		close(q.nextTimeout.done)
		q.nextTimeout = &timeout{done: make(chan struct{})}
		l.mu.Unlock()
	}
	return err
}

func (l *Limiter) join(address string) (*queue, *timeout) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queues == nil {
		l.queues = map[string]*queue{}
	}
	q := l.queues[address]
	if q == nil {
		q = &queue{slots: make(chan struct{}, maxOpening), nextTimeout: &timeout{done: make(chan struct{})}}
		l.queues[address] = q
	}
	q.users++
	return q, q.nextTimeout
}

func (l *Limiter) leave(address string, q *queue) {
	l.mu.Lock()
	defer l.mu.Unlock()
	q.users--
	if q.users == 0 {
		delete(l.queues, address)
	}
}
