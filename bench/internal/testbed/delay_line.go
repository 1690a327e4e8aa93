package testbed

import (
	"context"
	"net"
	"sync"
	"time"
)

const (
	// A direction of a connection holds at most maxSlabs of slabBytes, in at most maxChunks reads. That is
	// 2 GB/s at a delay of 15 ms. Beyond it the sender waits, as it would for a full TCP window.
	slabBytes = 1 << 20
	maxSlabs  = 32
	maxChunks = 8192
	// minRead is the least room in a slab that is worth a read.
	minRead = 64 << 10
)

// delayLine relays the connections of a listener to an address, and holds every byte for a fixed time in
// each direction.
type delayLine struct {
	target  string
	oneWay  time.Duration
	running *sync.WaitGroup
}

// chunk is the bytes of one read.
type chunk struct {
	bytes []byte
	due   time.Time
	// spent, unless nil, is a slab that no later chunk uses.
	spent []byte
}

// serve closes the listener, and every connection, when the context ends.
func (l delayLine) serve(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		l.running.Go(func() { l.relay(ctx, near) })
	}
}

// relay closes both connections once either has ended, and what it had sent has been delivered.
func (l delayLine) relay(ctx context.Context, near net.Conn) {
	defer near.Close()
	far, err := new(net.Dialer).DialContext(ctx, "tcp", l.target)
	if err != nil {
		return // the node is down, and its peer will dial again
	}
	defer far.Close()
	ctx, end := context.WithCancel(ctx)
	defer end()
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		chunks, free := make(chan chunk, maxChunks), make(chan []byte, maxSlabs)
		l.running.Go(func() { l.receive(ctx, ends[0], chunks, free) })
		l.running.Go(func() {
			deliver(ctx, ends[1], chunks, free)
			end()
		})
	}
	<-ctx.Done()
}

// receive makes a slab only when none is free, so an idle connection takes one.
func (l delayLine) receive(ctx context.Context, from net.Conn, chunks chan<- chunk, free <-chan []byte) {
	defer close(chunks)
	var slab, room []byte
	for slabs := 0; ; {
		switch {
		case len(room) >= minRead:
		case len(free) == 0 && slabs < maxSlabs:
			slab, slabs = make([]byte, slabBytes), slabs+1
			room = slab
		default:
			select {
			case slab = <-free:
				room = slab
			case <-ctx.Done():
				return
			}
		}
		n, err := from.Read(room)
		c := chunk{bytes: room[:n], due: time.Now().Add(l.oneWay)}
		room = room[n:]
		if len(room) < minRead {
			c.spent = slab
		}
		select {
		case chunks <- c:
		case <-ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

func deliver(ctx context.Context, to net.Conn, chunks <-chan chunk, free chan<- []byte) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for c := range chunks {
		if wait := time.Until(c.due); wait > 0 {
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-ctx.Done():
				return
			}
		}
		if _, err := to.Write(c.bytes); err != nil {
			return
		}
		if c.spent != nil {
			free <- c.spent
		}
	}
}
