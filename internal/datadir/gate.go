package datadir

import (
	"errors"
	"fmt"
	"io"
	"sync"
)

// errCutOff is what a service gets from an image's writer once its node has stopped waiting for it.
var errCutOff = errors.New("the node has stopped, and the image is discarded")

// gateBufferBytes is more than one chunk of an image, so that each is handed over in one piece.
const gateBufferBytes = 512 << 10

// ImageGate is the only way by which the service's goroutine writes files. A hook cannot be stopped, and may go on
// after its node has unlocked the directory. So the hook writes to a pipe, and a goroutine that the node can stop
// does all the work on the files. The zero value is open.
type ImageGate struct {
	mu     sync.Mutex
	closed bool
	// pipe is that of the image in progress, or nil.
	pipe    *io.PipeWriter
	storing sync.WaitGroup
}

// Save is store(write), except that only write runs on the caller's goroutine. If the function that store is given
// fails, store must keep nothing. One goroutine at a time may call Save.
func (g *ImageGate) Save(store func(write func(io.Writer) error) error, write func(io.Writer) error) error {
	from, to := io.Pipe()
	if !g.begin(to) {
		return errCutOff
	}
	stored := make(chan error, 1)
	go func() {
		defer g.storing.Done()
		err := store(func(file io.Writer) error {
			_, err := io.CopyBuffer(file, from, make([]byte, gateBufferBytes))
			return err
		})
		from.CloseWithError(err)
		stored <- err
	}()
	defer g.end()
	if err := write(to); err != nil {
		to.CloseWithError(fmt.Errorf("%w", err)) // a bare io.EOF would pass for the end of the image
	} else {
		to.CloseWithError(io.EOF)
	}
	return <-stored
}

func (g *ImageGate) begin(pipe *io.PipeWriter) (open bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.pipe = pipe
		g.storing.Add(1)
	}
	return !g.closed
}

// end also discards the image of a hook that has ended its goroutine. A pipe keeps the first reason for its closing.
func (g *ImageGate) end() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pipe.CloseWithError(errCutOff)
	g.pipe = nil
}

// Busy reports whether an image is being written.
func (g *ImageGate) Busy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.pipe != nil
}

// Close discards an image that is not yet whole, and refuses any later one. It waits for the disk, and not for the
// service. Once it has returned, no file is touched through the gate.
func (g *ImageGate) Close() {
	g.mu.Lock()
	g.closed = true
	if g.pipe != nil {
		g.pipe.CloseWithError(errCutOff)
	}
	g.mu.Unlock()
	g.storing.Wait()
}
