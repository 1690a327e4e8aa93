package peer

import (
	"bufio"
	"cmp"
	"encoding/gob"
	"errors"
	"net"
	"slices"
	"time"
)

const (
	// IdleTimeout ends a call whose other end neither reads nor writes. A call that lasts must send more often. The
	// transport ends a call much sooner if the network has failed.
	IdleTimeout     = 10 * time.Second
	defaultMaxBytes = 64 << 10
	// pieceBytes of a message must leave in each IdleTimeout.
	pieceBytes = 64 << 10
)

var errTooLarge = errors.New("a peer's message is above the limit of its call")

// codec is either end of a connection.
type codec struct {
	socket  socket
	out     *bufio.Writer
	in      limitedReader
	encoder *gob.Encoder
	decoder *gob.Decoder
}

func newCodec(conn net.Conn) *codec {
	c := &codec{socket: socket{conn}}
	c.out, c.in.from = bufio.NewWriter(c.socket), bufio.NewReader(c.socket)
	c.encoder, c.decoder = gob.NewEncoder(c.out), gob.NewDecoder(&c.in)
	return c
}

func (c *codec) send(message any) error {
	if err := c.encoder.Encode(message); err != nil {
		return err
	}
	return c.out.Flush()
}

// receive needs a zero value to decode into, since gob leaves out the fields that are zero.
func (c *codec) receive(into any, maxBytes int) error {
	c.in.left = cmp.Or(maxBytes, defaultMaxBytes)
	if err := c.decoder.Decode(into); err != nil {
		return err
	}
	if message, ok := into.(interface{ Validate() error }); ok {
		return message.Validate()
	}
	return nil
}

// socket bounds each read and write, and not a whole message, which may take long on a slow link.
type socket struct{ net.Conn }

func (s socket) Read(p []byte) (int, error) {
	if err := s.SetReadDeadline(time.Now().Add(IdleTimeout)); err != nil {
		return 0, err
	}
	return s.Conn.Read(p)
}

func (s socket) Write(p []byte) (written int, _ error) {
	for piece := range slices.Chunk(p, pieceBytes) {
		if err := s.SetWriteDeadline(time.Now().Add(IdleTimeout)); err != nil {
			return written, err
		}
		n, err := s.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// limitedReader bounds one message. It is an io.ByteReader so that gob does not read ahead, into the next message.
// Gob may set aside up to 10 MiB for a length that a message only claims, and frees that with the refusal.
type limitedReader struct {
	from *bufio.Reader
	left int
}

func (r *limitedReader) Read(p []byte) (int, error) {
	if len(p) > r.left {
		return 0, errTooLarge
	}
	n, err := r.from.Read(p)
	r.left -= n
	return n, err
}

func (r *limitedReader) ReadByte() (byte, error) {
	var b [1]byte
	_, err := r.Read(b[:])
	return b[0], err
}
