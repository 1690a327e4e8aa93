package housekeeping

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	imagePoll      = 10 * time.Millisecond
	imagePartBytes = 256 << 10
)

// imageCall asks for the image at a position. There is an answer for each imagePoll until the image is ready, or will
// never be. A ready one then follows in parts.
var imageCall = peer.Method[lockstep.Position, imageAnswer]{Name: "image", MaxBytes: 2 * imagePartBytes}

type imageState uint8

const (
	imagePending imageState = iota + 1
	imageReady
	imageAbsent
)

// imageAnswer has a Part, or else says how far the taker is.
type imageAnswer struct {
	State imageState
	// Work changes as long as the taker makes progress.
	Work    uint64
	Imaging bool
	// Reached is whether it has applied the position.
	Reached bool
	// Bytes and Digest describe an image that is ready.
	Bytes  int64
	Digest string

	Part []byte
}

// Copier moves a delegated image from the member that has taken it to the others.
type Copier struct {
	Store     *snapshot.Store
	Snapshots core.Guarded[core.Snapshots]
	Progress  func() control.Progress
	// Work changes whenever the agent gets anything done.
	Work func(control.Progress) uint64
	// SyncEvents makes durable all that the service has published.
	SyncEvents   func() error
	Dial         peer.Dialer
	StallTimeout time.Duration
}

func (c *Copier) fetchWanted(ctx context.Context) {
	want := core.Get(c.Snapshots, (*core.Snapshots).Wanted)
	if want.Taker == 0 {
		return
	}
	var err error
	if c.Store.Newest().Position < want.Position {
		err = c.fetch(ctx, want)
	}
	c.Snapshots.Do(func(s *core.Snapshots) { s.Fetched(want.Position, err) })
}

func (c *Copier) fetch(ctx context.Context, want core.WantedImage) error {
	stream, err := imageCall.Open(ctx, c.Dial, want.Taker)
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := stream.Send(want.Position); err != nil {
		return err
	}
	return c.receive(want, stream.Receive)
}

func (c *Copier) receive(want core.WantedImage, next func() (imageAnswer, error)) error {
	work, workedAt := uint64(0), time.Now()
	for {
		a, err := next()
		if err != nil {
			return err
		}
		switch {
		case !core.Get(c.Snapshots, func(s *core.Snapshots) bool { return s.TakerReported(want.Position, a.Reached, a.State == imageReady) }):
			return errors.New("it is too far behind")
		case a.State == imageReady && len(a.Digest) == 2*sha256.Size:
			return c.install(snapshot.Image{Position: want.Position, Bytes: a.Bytes, Digest: a.Digest}, want.Digest, &partReader{next: next})
		case a.State != imagePending:
			return errors.New("it has no image at that position")
		case a.Work != work:
			work, workedAt = a.Work, time.Now()
		case time.Since(workedAt) > core.Patience(c.StallTimeout, a.Imaging):
			return errors.New("its service makes no progress")
		}
	}
}

// install refuses the image of a taker whose output has differed from this replica's, which may not yet
// have been found out.
func (c *Copier) install(listed snapshot.Image, outputDigest uint64, from io.Reader) error {
	var start bytes.Buffer
	r, err := image.NewReader(io.TeeReader(io.LimitReader(from, listed.Bytes), &start))
	if err != nil {
		return err
	}
	if r.Header.Digest != outputDigest {
		return errors.New("its output differs from this replica's")
	}
	// As for an image of its own: a restart from it would not publish the earlier events again.
	if err := c.SyncEvents(); err != nil {
		return err
	}
	return c.Store.Install(listed, io.MultiReader(&start, from))
}

// partReader joins the parts of an image.
type partReader struct {
	next func() (imageAnswer, error)
	rest []byte
}

func (r *partReader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 {
		a, err := r.next()
		if err != nil {
			return 0, err
		} else if len(a.Part) == 0 {
			return 0, io.ErrUnexpectedEOF
		}
		r.rest = a.Part
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// Serve has a server send this member's images to those who ask.
func (c *Copier) Serve(server *peer.Server) {
	imageCall.HandleStream(server, func(_ context.Context, _ ids.Replica, position lockstep.Position, send func(imageAnswer) error) error {
		return c.send(position, send)
	})
}

// send ends when the asker hangs up, or when this node stops.
func (c *Copier) send(position lockstep.Position, send func(imageAnswer) error) error {
	answer := c.describe(position)
	for answer.State == imagePending {
		if err := send(answer); err != nil {
			return err
		}
		time.Sleep(imagePoll)
		answer = c.describe(position)
	}
	if err := send(answer); err != nil || answer.State != imageReady {
		return err
	}
	file, err := c.Store.Open(position)
	if err != nil {
		return err
	}
	defer file.Close()
	part := make([]byte, min(answer.Bytes, imagePartBytes))
	for left := answer.Bytes; left > 0; left -= int64(len(part)) {
		part = part[:min(left, int64(len(part)))]
		if _, err := io.ReadFull(file, part); err != nil {
			return err
		}
		if err := send(imageAnswer{Part: part}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Copier) describe(position lockstep.Position) imageAnswer {
	// The progress is read first: by the time that it has passed a snapshot, the image is listed.
	progress := c.Progress()
	if image, found := c.Store.At(position); found {
		return imageAnswer{State: imageReady, Reached: true, Bytes: image.Bytes, Digest: image.Digest}
	}
	if progress.Finished(position) {
		return imageAnswer{State: imageAbsent, Reached: true}
	}
	return imageAnswer{State: imagePending, Imaging: progress.Imaging, Reached: progress.Applied == position, Work: c.Work(progress)}
}
