package transport

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// TCP reports no loss of packets for many minutes, and after one it stays silent for about as long as the loss lasted.
// So the accepting end of every connection sends keepalives, and the dialling end gives up one that falls silent.
//
// After the handshake, all that the accepting end writes is in records: a little-endian u32, and that many bytes. An
// empty record is a keepalive. They come from a goroutine of their own, against the flow of that connection's frames. So they
// wait neither for a disk nor in a socket that is full of entries.
const (
	keepaliveInterval = 250 * time.Millisecond
	recordHeader      = 4
	maxRecordBytes    = 64 << 10

	minRoundTripLimit, maxRoundTripLimit = time.Second, 5 * time.Second
)

// roundTripLimit bounds each step of opening a connection. At its least, a dial is over before its SYN would back off.
// A long election timeout is the operator's word that the network is slower than that.
func (t *Transport) roundTripLimit() time.Duration {
	return min(max(t.config.ElectionTimeout, minRoundTripLimit), maxRoundTripLimit)
}

// dialledConn reads the records of a connection. A read fails with os.ErrDeadlineExceeded if the peer is silent, which
// package failover takes for no evidence. Only the goroutine that reads may set a deadline for reads.
type dialledConn struct {
	net.Conn
	records *bufio.Reader
	socket  silenceReader
	// left is what has not been read of the present record.
	left  int64
	close context.CancelFunc
}

// watch takes over the reading side of an established connection.
func (t *Transport) watch(o *outbound) *dialledConn {
	c := &dialledConn{Conn: o.conn, socket: silenceReader{conn: o.conn, limit: 2 * t.roundTripLimit()}, close: o.close}
	c.records = bufio.NewReader(&c.socket)
	return c
}

func (c *dialledConn) Read(p []byte) (int, error) {
	for c.left == 0 {
		var header [recordHeader]byte
		if _, err := io.ReadFull(c.records, header[:]); err != nil {
			return 0, err
		}
		c.left = int64(binary.LittleEndian.Uint32(header[:]))
	}
	n, err := c.records.Read(p[:min(int64(len(p)), c.left)])
	c.left -= int64(n)
	return n, err
}

// SetReadDeadline sets one that keepalives do not extend.
func (c *dialledConn) SetReadDeadline(t time.Time) error {
	c.socket.deadline = t
	return nil
}

func (c *dialledConn) SetDeadline(t time.Time) error {
	c.socket.deadline = t
	return c.SetWriteDeadline(t)
}

// Close closes the socket beneath any TLS, which never waits for the peer.
func (c *dialledConn) Close() error {
	c.close()
	return nil
}

// silenceReader bounds each read by a limit, and by a deadline unless that is zero.
type silenceReader struct {
	conn     net.Conn
	limit    time.Duration
	deadline time.Time
}

func (r *silenceReader) Read(p []byte) (int, error) {
	until := time.Now().Add(r.limit)
	if !r.deadline.IsZero() && r.deadline.Before(until) {
		until = r.deadline
	}
	if err := r.conn.SetReadDeadline(until); err != nil {
		return 0, err
	}
	return r.conn.Read(p)
}

// acceptedConn writes the records of a connection. A deadline for writes holds only for the next.
type acceptedConn struct {
	net.Conn
	// reads is raised before and after each, so it is odd during one. A deadline would cost each of Raft's frames a timer.
	reads atomic.Uint64
	// writing guards record, and is held while the socket is waited for.
	writing disk.Mutex
	record  []byte
}

// keepAlive sends keepalives until stop is called.
func (t *Transport) keepAlive(conn net.Conn) (_ net.Conn, stop func()) {
	c := &acceptedConn{Conn: conn}
	ctx, stop := context.WithCancel(t.ctx)
	t.running.Go(func() { c.run(ctx) })
	return c, stop
}

// run also ends a read that has waited for peer.IdleTimeout, since the close of a dialler that has given up may never
// arrive. It counts its own ticks, so time for which this process was frozen is not held against the peer.
func (c *acceptedConn) run(ctx context.Context) {
	ticker := time.NewTicker(keepaliveInterval)
	defer ticker.Stop()
	var (
		seen   uint64
		waited time.Duration
	)
	for waited < peer.IdleTimeout {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		waited += keepaliveInterval
		if reads := c.reads.Load(); reads != seen || reads%2 == 0 {
			seen, waited = reads, 0
		}
		if c.writing.TryLock() {
			_ = c.writeRecord(nil) // the reader meets any failure, once it has had all that did arrive
			c.writing.Unlock()
		}
	}
	_ = c.Close()
}

func (c *acceptedConn) Read(p []byte) (int, error) {
	c.reads.Add(1)
	n, err := c.Conn.Read(p)
	c.reads.Add(1)
	return n, err
}

func (c *acceptedConn) Write(p []byte) (written int, _ error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for written < len(p) {
		size := min(len(p)-written, maxRecordBytes)
		if err := c.writeRecord(p[written : written+size]); err != nil {
			return written, err
		}
		written += size
	}
	_ = c.SetWriteDeadline(time.Time{}) // it would stop the keepalives; a broken connection fails its next write
	return written, nil
}

func (c *acceptedConn) writeRecord(p []byte) error {
	c.record = append(binary.LittleEndian.AppendUint32(c.record[:0], uint32(len(p))), p...)
	_, err := c.Conn.Write(c.record)
	return err
}
