package pki

import (
	"cmp"
	"crypto/tls"
	"io"
	"net"
	"sync"
)

const (
	// recordBytes is the most that one TLS record carries.
	recordBytes = 16 << 10
	// gatherBytes of records go to the socket in one write.
	gatherBytes = 128 << 10
)

var gatherBuffers = sync.Pool{New: func() any { return new(make([]byte, 0, gatherBytes)) }}

// Conn is a TLS connection. It differs from a tls.Conn in two ways. A large write is not one system call
// for each record. And Close is the socket's: a closing alert could wait seconds for a peer that does not
// read, and every frame states its own length.
type Conn struct {
	net.Conn
	keys    *Keys
	tls     *tls.Conn
	records records
	// proof is zero until the other end's certificate has been verified.
	proof proof
	// writing keeps one writer's records together.
	writing sync.Mutex
}

func (c *Conn) Read(p []byte) (int, error) { return c.tls.Read(p) }

func (c *Conn) Write(p []byte) (int, error) {
	if len(p) <= recordBytes {
		c.writing.Lock()
		defer c.writing.Unlock()
		return c.tls.Write(p)
	}
	var n int
	err := c.Gather(func(w io.Writer) (err error) {
		n, err = w.Write(p)
		return err
	})
	return n, err
}

// Gather sends all that write writes in few system calls. It is to TLS what writev is to a socket.
func (c *Conn) Gather(write func(io.Writer) error) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.records.gather()
	err := write(c.tls)
	return cmp.Or(err, c.records.release())
}

// records is the socket as crypto/tls sees it.
type records struct {
	net.Conn
	sawFirstByte bool

	// mu is needed because reading writes too: an alert, or the answer to a key update.
	mu       sync.Mutex
	gathered *[]byte
	// broken lasts, since crypto/tls takes gathered records for sent.
	broken error
}

func (r *records) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gathered != nil && len(*r.gathered)+len(p) > gatherBytes {
		r.flush()
	}
	switch {
	case r.broken != nil:
		return 0, r.broken
	case r.gathered == nil:
		return r.Conn.Write(p)
	}
	*r.gathered = append(*r.gathered, p...)
	return len(p), nil
}

func (r *records) gather() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gathered = gatherBuffers.Get().(*[]byte)
}

func (r *records) release() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flush()
	gatherBuffers.Put(r.gathered)
	r.gathered = nil
	return r.broken
}

func (r *records) flush() {
	if len(*r.gathered) > 0 && r.broken == nil {
		_, r.broken = r.Conn.Write(*r.gathered)
	}
	*r.gathered = (*r.gathered)[:0]
}

// NetConn returns the connection beneath TLS.
func (c *Conn) NetConn() net.Conn { return c.Conn }
