// Package transfer moves a large file from one member to another, and goes on where an earlier attempt has broken off.
// It serves both images and Raft's snapshot. It checks no bytes: the caller knows their checksum, and verifies the whole.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// partBytes is the most that a break costs, beyond what was on its way.
const partBytes = 64 << 10

// ErrGone means that the other member no longer has the file, so that another attempt would not help.
var ErrGone = errors.New("it no longer has the file")

// Kind names one kind of file, of which a member has at most one for each position.
type Kind string

// request asks for the bytes in [From, To). The answers are their parts, or an empty one for ErrGone.
type request struct {
	Position lockstep.Position
	From, To int64
}

func (r *request) Validate() error {
	if r.From < 0 || r.To <= r.From {
		return fmt.Errorf("a peer has asked for the bytes from %d to %d", r.From, r.To)
	}
	return nil
}

func (k Kind) call() peer.Method[request, []byte] {
	return peer.Method[request, []byte]{Name: string(k), MaxBytes: 2 * partBytes}
}

// File is what a member sends from.
type File interface {
	io.ReaderAt
	io.Closer
}

// Serve has a server send files of this kind. Any error from open, or from a read, reaches the asker as ErrGone.
func (k Kind) Serve(server *peer.Server, open func(asker ids.Replica, position lockstep.Position) (File, error)) {
	k.call().HandleStream(server, func(_ context.Context, asker ids.Replica, r request, send func([]byte) error) error {
		file, err := open(asker, r.Position)
		if err != nil {
			return errors.Join(err, send(nil))
		}
		defer file.Close()
		buffer := make([]byte, min(r.To-r.From, partBytes))
		for offset := r.From; offset < r.To; offset += partBytes {
			part := buffer[:min(r.To-offset, partBytes)]
			if n, err := file.ReadAt(part, offset); n < len(part) {
				return errors.Join(err, send(nil))
			}
			if err := send(part); err != nil {
				return err
			}
		}
		return nil
	})
}

// Source is a file on another member.
type Source struct {
	Kind     Kind
	Member   lockstep.MemberID
	Position lockstep.Position
	Bytes    int64
}

// Partial is the start of a file. Write appends to it.
type Partial interface {
	io.Writer
	Size() int64
}

// Fetch makes one attempt to get the bytes that a partial file lacks. Before each part it calls proceed, whose error ends
// the attempt.
func (s Source) Fetch(ctx context.Context, dial peer.Dialer, into Partial, proceed func() error) error {
	if into.Size() >= s.Bytes {
		return nil
	}
	if err := proceed(); err != nil {
		return err
	}
	stream, err := s.Kind.call().Open(ctx, dial, s.Member)
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := stream.Send(request{Position: s.Position, From: into.Size(), To: s.Bytes}); err != nil {
		return err
	}
	for {
		part, err := stream.Receive()
		switch {
		case err != nil:
			return err
		case len(part) == 0:
			return ErrGone
		case int64(len(part)) > s.Bytes-into.Size():
			return errors.New("it has sent more than the file holds")
		}
		if _, err := into.Write(part); err != nil || into.Size() == s.Bytes {
			return err
		}
		if err := proceed(); err != nil {
			return err
		}
	}
}
