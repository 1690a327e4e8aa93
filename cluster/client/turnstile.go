package client

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// maxOpenings is how many connections one process opens to one address at a time.
	maxOpenings = 32
	// answerGrace is how long one keeps its place after its request has left. An answer may wait for much
	// else than the node's CPU.
	answerGrace = 200 * time.Millisecond
)

// turnstiles holds one for each address that is being dialled.
type turnstiles struct {
	mu  sync.Mutex
	all map[string]*turnstile
}

type turnstile struct {
	places chan struct{}
	// Under turnstiles.mu. Those who wait share the next timeout, or else a node that is frozen would cost
	// them one for every maxOpenings ahead.
	users    int
	timedOut *timeout
}

// timeout has its err set before done is closed.
type timeout struct {
	done chan struct{}
	err  error
}

// pass calls open in its turn. Open may give up its place early, from any goroutine.
func (t *turnstiles) pass(ctx context.Context, address string, open func(release func()) error) error {
	s, shared := t.join(address)
	defer t.leave(address, s)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-shared.done:
		return shared.err
	case s.places <- struct{}{}:
	}
	release := sync.OnceFunc(func() { <-s.places })
	defer release()
	err := open(release)
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && ctx.Err() == nil {
		t.mu.Lock()
		s.timedOut.err = err
		close(s.timedOut.done)
		s.timedOut = &timeout{done: make(chan struct{})}
		t.mu.Unlock()
	}
	return err
}

func (t *turnstiles) join(address string) (*turnstile, *timeout) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.all == nil {
		t.all = map[string]*turnstile{}
	}
	s := t.all[address]
	if s == nil {
		s = &turnstile{places: make(chan struct{}, maxOpenings), timedOut: &timeout{done: make(chan struct{})}}
		t.all[address] = s
	}
	s.users++
	return s, s.timedOut
}

func (t *turnstiles) leave(address string, s *turnstile) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.users--; s.users == 0 {
		delete(t.all, address)
	}
}
