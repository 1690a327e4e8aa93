package socket

import (
	"errors"
	"io"
	"net"
	"sync"
)

// maxUnaskedBytes bounds what TLS may add to the backlog by itself, as it does to answer a key update.
const maxUnaskedBytes = 16 << 10

var errUnread = errors.New("the other end asks for TLS records, and does not read them")

// backlogs are shared, so that a connection has one only while its socket is full.
var backlogs = sync.Pool{New: func() any { return new([]byte) }}

// gatherer is a connection within TLS.
type gatherer interface {
	Gather(write func(io.Writer) error) error
}

// Writer has the writing side of a connection until it is released. One goroutine at a time may call its methods.
//
// Invariant: while bytes wait in the backlog or are being flushed, no others go to the socket.
type Writer struct {
	conn *Conn
	// secured is nil without TLS.
	secured gatherer

	// These carry arguments, since a closure would be allocated for each write.
	parts    [][]byte
	encrypt  func(io.Writer) error
	unsent   [][]byte
	tryWrite func(fd uintptr) bool
	vector   vector

	// mu is needed because TLS also writes while it reads. It is never held while waiting.
	mu       sync.Mutex
	backlog  *[]byte
	flushing bool
	// writing is set during Write. unasked counts the bytes that TLS has written at other times, since the socket was last clear.
	writing bool
	unasked int
	// failure is that of TLS. The socket's own is left for Flush to meet again.
	failure error
}

// NewWriter takes over the writing side of a connection. If that is within TLS, the lowest layer must be a Conn.
func NewWriter(conn net.Conn) *Writer {
	w := &Writer{conn: beneath(conn)}
	w.secured, _ = conn.(gatherer)
	if w.conn == nil {
		if w.secured != nil {
			panic("socket: expected a Conn beneath TLS, and found none")
		}
		w.conn = Wrap(conn)
	}
	w.encrypt, w.tryWrite = w.encryptParts, w.writeNow
	w.conn.writer.Store(w)
	return w
}

// Release gives the writing side back. What has not been flushed is lost.
func (w *Writer) Release() { w.conn.writer.Store(nil) }

// Write gives the socket as much of the parts as it has room for, and copies the rest. It never waits. If it
// returns false, call Flush before any further Write.
func (w *Writer) Write(parts [][]byte) (sent bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.secured == nil {
		w.put(parts...)
		return w.backlog == nil
	}
	w.parts, w.writing = append(w.parts, parts...), true
	w.mu.Unlock()
	err := w.secured.Gather(w.encrypt)
	w.mu.Lock()
	clear(w.parts)
	w.parts, w.writing = w.parts[:0], false
	if err != nil {
		w.failure = err
	}
	return w.backlog == nil && w.failure == nil
}

func (w *Writer) encryptParts(to io.Writer) error {
	for _, part := range w.parts {
		if _, err := to.Write(part); err != nil {
			return err
		}
	}
	return nil
}

// putRecords takes what TLS has made.
func (w *Writer) putRecords(records []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.backlog == nil && !w.flushing {
		w.unasked = 0
	} else if !w.writing {
		w.unasked += len(records)
	}
	if w.unasked > maxUnaskedBytes {
		w.failure = errUnread
		return errUnread
	}
	w.put(records)
	return nil
}

func (w *Writer) put(parts ...[]byte) {
	all := w.unsent[:0]
	for _, part := range parts {
		if len(part) > 0 {
			all = append(all, part)
		}
	}
	w.unsent = all
	if w.backlog == nil && !w.flushing && w.conn.raw != nil {
		_ = w.conn.raw.Write(w.tryWrite) // Flush meets the same error
	}
	for _, part := range w.unsent {
		if w.backlog == nil {
			w.backlog = backlogs.Get().(*[]byte)
		}
		*w.backlog = append(*w.backlog, part...)
	}
	clear(all)
	w.unsent = all[:0]
}

// writeNow takes from unsent what the socket accepts. It always returns true, so that nobody waits for room.
func (w *Writer) writeNow(fd uintptr) bool {
	for len(w.unsent) > 0 {
		written := w.vector.write(fd, w.unsent)
		if written <= 0 {
			break
		}
		for len(w.unsent) > 0 && written >= len(w.unsent[0]) {
			written, w.unsent = written-len(w.unsent[0]), w.unsent[1:]
		}
		if written > 0 {
			w.unsent[0] = w.unsent[0][written:]
			break
		}
	}
	return true
}

// Flush waits until the socket has taken all that was written, or until the connection's deadline. After an error a
// frame may be unfinished, and the connection is of no more use.
func (w *Writer) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.backlog != nil && w.failure == nil {
		backlog := w.backlog
		w.backlog, w.flushing = nil, true
		w.mu.Unlock()
		_, err := w.conn.Conn.Write(*backlog)
		*backlog = (*backlog)[:0]
		backlogs.Put(backlog)
		w.mu.Lock()
		if err != nil {
			w.failure = err
			return err // flushing stays set, so that nothing follows the unfinished frame
		}
		w.flushing = false
	}
	return w.failure
}
