package main

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"time"
)

const (
	numberBytes = 8
	poolBytes   = 16 << 20
)

// connection carries numbered messages. A payload is its number and a piece of
// a random pool chosen by that number, so a reply is checked without a copy.
// The sending and the receiving half each belong to one goroutine at a time.
type connection struct {
	pool []byte

	out  *bufio.Writer
	sent uint64

	in       *bufio.Reader
	received uint64
}

func newConnection(conn io.ReadWriter) *connection {
	c := &connection{
		pool: make([]byte, poolBytes+1<<16),
		out:  bufio.NewWriterSize(conn, bufferBytes),
		in:   bufio.NewReaderSize(conn, bufferBytes),
	}
	_, _ = rand.Read(c.pool) // documented never to fail
	return c
}

func (c *connection) body(number uint64, payloadBytes int) []byte {
	return c.pool[number*uint64(payloadBytes)%poolBytes:][:payloadBytes-numberBytes]
}

// send buffers the next message. A write error stays in c.out for its Flush.
func (c *connection) send(payloadBytes int) {
	frame := binary.LittleEndian.AppendUint16(c.out.AvailableBuffer(), uint16(payloadBytes))
	frame = binary.LittleEndian.AppendUint64(frame, c.sent)
	_, _ = c.out.Write(append(frame, c.body(c.sent, payloadBytes)...))
	c.sent++
}

func (c *connection) receive(payloadBytes int) error {
	reply, err := readFrame(c.in)
	switch {
	case err != nil:
		return fmt.Errorf("read reply %d: %w", c.received, err)
	case len(reply) != payloadBytes:
		return fmt.Errorf("reply %d has %d bytes, want %d", c.received, len(reply), payloadBytes)
	case binary.LittleEndian.Uint64(reply) != c.received:
		return fmt.Errorf("got reply %d, want %d", binary.LittleEndian.Uint64(reply), c.received)
	case !bytes.Equal(reply[numberBytes:], c.body(c.received, payloadBytes)):
		return fmt.Errorf("reply %d differs from its message", c.received)
	}
	c.received++
	return nil
}

func runClient(addresses []string, commands <-chan string) error {
	conn, err := dialLeader(addresses)
	if err != nil {
		return err
	}
	c := newConnection(conn)
	fmt.Println("ready")
	for command := range commands {
		var t trial
		if _, err := fmt.Sscanf(command, "run %d %d %d %d %d", &t.payloadBytes, &t.inFlight, &t.rate, &t.warmup, &t.duration); err != nil {
			return fmt.Errorf("command %q: %w", command, err)
		}
		r, err := t.run(c)
		if err != nil {
			return err
		}
		text, err := json.Marshal(r)
		if err != nil {
			return err
		}
		fmt.Printf("result %s\n", text)
	}
	return nil
}

// dialLeader waits out the first election; the parent limits how long.
func dialLeader(addresses []string) (net.Conn, error) {
	for i := 0; ; i++ {
		conn, err := net.Dial("tcp", addresses[i%len(addresses)])
		if err != nil {
			return nil, err
		}
		var role [1]byte
		_, err = io.ReadFull(conn, role[:])
		if err == nil && role[0] == leading {
			return conn, nil
		}
		_ = conn.Close()
		if err != nil {
			return nil, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}
