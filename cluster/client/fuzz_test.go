package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// recording is a connection that can only be read.
type recording struct {
	net.Conn
	*bytes.Reader
}

func (r recording) Read(p []byte) (int, error)    { return r.Reader.Read(p) }
func (recording) SetReadDeadline(time.Time) error { return nil }

// Whatever a leader sends in a session, replies come out in order, and nothing unsent counts as applied.
// There is no socket, so no address in the input is ever dialled.
func FuzzSession(f *testing.F) {
	var e wire.Encoder
	f.Add(slices.Concat(
		slices.Clone(e.Egress(wire.Egress{Replies: replies(1, reply{1, "a"}, reply{0, ""}), Applied: 1, LastReply: 2, Credit: 100})),
		slices.Clone(e.Closed(wire.Closed{Reason: CloseReason{Cause: ClosedByService, Text: "bye"}, Applied: 2, LastReply: 3})),
		e.Egress(wire.Egress{Replies: replies(3, reply{2, "b"}), Applied: 2, LastReply: 3}),
	))
	f.Add(slices.Clone(e.Refused(wire.Refused{Text: "no"})))
	f.Fuzz(func(t *testing.T, stream []byte) {
		const sent = 3
		c := &connection{Conn: dial.NewConn(recording{Reader: bytes.NewReader(stream)}, ""), credit: 1 << 10}
		s := &Session{connection: c, maxMessageBytes: 10}
		send(t, s, "one", "two", "three")
		s.nextFrame(c, new(wire.Encoder), false)
		var err error
		testkit.Bounded(t, 16*len(stream), func() {
			for err == nil {
				err = s.readFrame(c)
				s.nextFrame(c, new(wire.Encoder), false)
			}
		})
		require.True(t, errors.Is(err, io.EOF) || errors.Is(err, wire.ErrMalformed) || errors.Is(err, ErrRefused) || errors.Is(err, errHandedOver), err)
		s.finish(err)
		for number := uint64(1); ; number++ {
			r, err := s.Receive(context.Background())
			if end, ended := errors.AsType[*ClosedError](err); ended {
				require.Equal(t, s.received, number-1)
				require.LessOrEqual(t, end.Applied+end.Unknown, uint64(sent))
				return
			}
			require.Equal(t, number, r.Number)
		}
	})
}
