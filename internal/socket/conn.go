// Package socket lets the message path write to a connection without waiting, so that whichever goroutine has a frame
// can send it. Only a socket that is full needs a goroutine of its own.
package socket

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
)

// Conn is the lowest layer of a connection, beneath TLS. One goroutine at a time may read it.
type Conn struct {
	net.Conn
	// raw is nil unless the connection is a TCP socket that this system lets us use directly.
	raw    syscall.RawConn
	writer atomic.Pointer[Writer]

	// These carry a read's arguments and results, since a closure would be allocated for each.
	tryRead func(fd uintptr) bool
	into    []byte
	read    int
	readErr error
}

// Wrap takes over a connection.
func Wrap(conn net.Conn) *Conn {
	c := &Conn{Conn: conn}
	if tcp, ok := conn.(*net.TCPConn); ok && hasRawIO {
		c.raw, _ = tcp.SyscallConn() // it fails only for a TCPConn that was never opened
		c.tryRead = c.readNow
	}
	return c
}

// NetConn returns the connection that was wrapped.
func (c *Conn) NetConn() net.Conn { return c.Conn }

// beneath returns the Conn under any wrappers, or nil.
func beneath(conn net.Conn) *Conn {
	for {
		switch c := conn.(type) {
		case *Conn:
			return c
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		default:
			return nil
		}
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	if c.raw == nil || len(p) == 0 {
		return c.Conn.Read(p)
	}
	c.into = p
	err := c.raw.Read(c.tryRead)
	c.into = nil
	switch {
	case err != nil:
		return 0, err
	case c.readErr != nil:
		return 0, &net.OpError{Op: "read", Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError("read", c.readErr)}
	case c.read == 0:
		return 0, io.EOF
	}
	return c.read, nil
}

// readNow returns false if there is nothing to read yet.
func (c *Conn) readNow(fd uintptr) bool {
	for {
		c.read, c.readErr = read(fd, c.into)
		if c.readErr != syscall.EINTR { //nolint:errorlint // it is a bare Errno
			return c.readErr != syscall.EAGAIN //nolint:errorlint // the same
		}
	}
}

// Write never waits while the connection has a Writer.
func (c *Conn) Write(p []byte) (int, error) {
	w := c.writer.Load()
	if w == nil {
		return c.Conn.Write(p)
	}
	if err := w.putRecords(p); err != nil {
		return 0, err
	}
	return len(p), nil
}
