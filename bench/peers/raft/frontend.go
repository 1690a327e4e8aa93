package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
)

// On accepting a connection a node sends one byte, leading or following. After
// it, a frame in either direction is a little-endian uint16 length and a payload.
const (
	following = 0
	leading   = 1

	headerBytes = 2
	bufferBytes = 256 << 10
	maxInFlight = 1 << 16
)

// replica is one member of an echo cluster.
type replica interface {
	isLeader() bool
	// propose makes one Raft proposal of payload, which it may keep.
	propose(payload []byte) (proposal, error)
}

type proposal interface {
	// reply waits for the state machine's answer.
	reply() ([]byte, error)
}

func serve(listener net.Listener, r replica) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		if !r.isLeader() {
			_, _ = conn.Write([]byte{following}) // the client tries again either way
			_ = conn.Close()
			continue
		}
		if _, err := conn.Write([]byte{leading}); err != nil {
			return err
		}
		// A cluster has one client for life, and any failure voids the measurement.
		pending := make(chan proposal, maxInFlight)
		out := &replyBuffer{filled: make(chan struct{}, 1)}
		failed := make(chan error, 3)
		go func() { failed <- proposeAll(conn, r, pending) }()
		go func() { failed <- out.collect(pending) }()
		go func() { failed <- out.writeTo(conn) }()
		return <-failed
	}
}

func proposeAll(conn net.Conn, r replica, pending chan<- proposal) error {
	in := bufio.NewReaderSize(conn, bufferBytes)
	var slab []byte
	for {
		borrowed, err := readFrame(in)
		if err != nil {
			return fmt.Errorf("read from the client: %w", err)
		}
		if len(slab) < len(borrowed) {
			slab = make([]byte, bufferBytes)
		}
		n := copy(slab, borrowed)
		p, err := r.propose(slab[:n:n])
		if err != nil {
			return fmt.Errorf("propose: %w", err)
		}
		slab = slab[n:]
		pending <- p
	}
}

// readFrame returns a payload that is valid until the next read from in.
func readFrame(in *bufio.Reader) ([]byte, error) {
	header, err := in.Peek(headerBytes)
	if err != nil {
		return nil, err
	}
	frame, err := in.Peek(headerBytes + int(binary.LittleEndian.Uint16(header)))
	if err != nil {
		return nil, err
	}
	_, err = in.Discard(len(frame))
	return frame[headerBytes:], err
}

// replyBuffer lets replies share a write without ever waiting for the next one.
// The client's window bounds its size.
type replyBuffer struct {
	mu     sync.Mutex
	frames []byte
	filled chan struct{}
}

func (b *replyBuffer) collect(pending <-chan proposal) error {
	for {
		reply, err := (<-pending).reply()
		if err != nil {
			return fmt.Errorf("proposal failed: %w", err)
		}
		b.mu.Lock()
		wasEmpty := len(b.frames) == 0
		b.frames = append(binary.LittleEndian.AppendUint16(b.frames, uint16(len(reply))), reply...)
		b.mu.Unlock()
		if wasEmpty {
			b.filled <- struct{}{}
		}
	}
}

func (b *replyBuffer) writeTo(w io.Writer) error {
	var frames []byte
	for {
		<-b.filled
		b.mu.Lock()
		frames, b.frames = b.frames, frames[:0]
		b.mu.Unlock()
		if _, err := w.Write(frames); err != nil {
			return fmt.Errorf("write to the client: %w", err)
		}
	}
}
