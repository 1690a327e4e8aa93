package housekeeping

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/consensus/transfer"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	imagePoll = 10 * time.Millisecond
	// copyPatience is how long a copy that has broken off may get nowhere, and how long copies may yield to the log.
	copyPatience = 10 * time.Second
	resumePause  = 100 * time.Millisecond

	imageFile transfer.Kind = "image file"
)

var errStarved = errors.New("this member needs its link for the log")

// imageCall asks for the image at a position. There is an answer for each imagePoll until the image is ready, or will
// never be.
var imageCall = peer.Method[lockstep.Position, imageAnswer]{Name: "image"}

type imageState uint8

const (
	imagePending imageState = iota + 1
	imageReady
	imageAbsent
)

// imageAnswer says how far the taker is.
type imageAnswer struct {
	State imageState
	// Work changes as long as the taker makes progress.
	Work             uint64
	Imaging, Lagging bool
	// Reached is whether it has applied the position.
	Reached bool
	// Bytes and Digest describe an image that is ready.
	Bytes  int64
	Digest string
}

// Copier moves a delegated image from the member that has taken it to the others.
type Copier struct {
	Store     *snapshot.Store
	Snapshots core.Guarded[core.Snapshots]
	Progress  func() control.Progress
	// Work changes whenever the agent gets anything done.
	Work func(control.Progress) uint64
	// SyncEvents makes durable all that the service has published.
	SyncEvents func() error
	// Starved reports whether this member lags for want of entries. A copy is as large as the log between two images, so on
	// a slow link it would take what the log needs.
	Starved func() bool
	// Lagging reports whether its lag is too high, for any reason.
	Lagging      func() bool
	Dial         peer.Dialer
	StallTimeout time.Duration

	// yielded is how long copies have waited for the log, since the last one that was finished or given up.
	yielded time.Duration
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
	if c.Store.Newest().Position > want.Position {
		err = nil // a later image has come meanwhile
	}
	starved := errors.Is(err, errStarved)
	if err == nil || starved {
		c.yielded = 0
	}
	c.Snapshots.Do(func(s *core.Snapshots) {
		if starved {
			// A later image would fare no better.
			want = s.Wanted()
		}
		s.Fetched(want.Position, err)
	})
}

func (c *Copier) fetch(ctx context.Context, want core.WantedImage) error {
	listed, err := c.ask(ctx, want)
	if err != nil {
		return err
	}
	file, err := c.Store.Download(snapshot.CopySlot, listed)
	if err != nil {
		return err
	}
	err = c.download(ctx, transfer.Source{Kind: imageFile, Member: want.Taker, Position: want.Position, Bytes: listed.Bytes}, file)
	if err == nil {
		err = c.install(file, want.Digest)
	}
	if err != nil && ctx.Err() == nil {
		file.Discard()
	}
	file.Close()
	return err
}

// ask returns once the taker has the image.
func (c *Copier) ask(ctx context.Context, want core.WantedImage) (snapshot.Image, error) {
	stream, err := imageCall.Open(ctx, c.Dial, want.Taker)
	if err != nil {
		return snapshot.Image{}, err
	}
	defer stream.Close()
	if err := stream.Send(want.Position); err != nil {
		return snapshot.Image{}, err
	}
	for work, workedAt := uint64(0), time.Now(); ; {
		a, err := stream.Receive()
		report := core.TakerReport{Begun: a.Reached, Finished: a.State == imageReady, Lagging: a.Lagging}
		switch {
		case err != nil:
			return snapshot.Image{}, err
		case !core.Get(c.Snapshots, func(s *core.Snapshots) bool { return s.TakerReported(want.Position, report) }):
			return snapshot.Image{}, errors.New("it is too far behind")
		case a.State == imageReady && len(a.Digest) == 2*sha256.Size:
			return snapshot.Image{Position: want.Position, Bytes: a.Bytes, Digest: a.Digest}, nil
		case a.State != imagePending:
			return snapshot.Image{}, errors.New("it has no image at that position")
		case a.Work != work:
			work, workedAt = a.Work, time.Now()
		case time.Since(workedAt) > core.Patience(c.StallTimeout, a.Imaging):
			return snapshot.Image{}, errors.New("its service makes no progress")
		}
	}
}

// download goes on after a break, and after a pause for the log.
func (c *Copier) download(ctx context.Context, source transfer.Source, file *snapshot.Download) error {
	proceed := func() error {
		if c.Starved() {
			return errStarved
		}
		return nil
	}
	mayResume := func(s *core.Snapshots) bool { return s.MayResume(source.Position) }
	for movedAt := time.Now(); ; {
		before := file.Size()
		err := source.Fetch(ctx, c.Dial, file, proceed)
		starved := errors.Is(err, errStarved)
		if starved {
			c.yielded += resumePause
		}
		if starved || file.Size() > before {
			movedAt = time.Now()
		}
		switch {
		case err == nil, errors.Is(err, transfer.ErrGone), errors.Is(err, disk.ErrFailed):
			return err
		case c.yielded > copyPatience, time.Since(movedAt) > copyPatience, !core.Get(c.Snapshots, mayResume):
			return err
		case !dial.Pause(ctx, resumePause):
			return ctx.Err()
		}
	}
}

// install refuses the image of a taker whose output has differed from this replica's, which may not yet
// have been found out.
func (c *Copier) install(file *snapshot.Download, outputDigest uint64) error {
	r, err := image.NewReader(file.Reader())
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
	return file.Install()
}

// Serve has a server send this member's images to those who ask.
func (c *Copier) Serve(server *peer.Server) {
	imageCall.HandleStream(server, func(_ context.Context, _ ids.Replica, position lockstep.Position, send func(imageAnswer) error) error {
		// This ends when the asker hangs up, or when this node stops.
		for ; ; time.Sleep(imagePoll) {
			answer := c.describe(position)
			if err := send(answer); err != nil || answer.State != imagePending {
				return err
			}
		}
	})
	imageFile.Serve(server, func(_ ids.Replica, position lockstep.Position) (transfer.File, error) {
		return c.Store.OpenFile(position)
	})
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
	return imageAnswer{State: imagePending, Imaging: progress.Imaging, Lagging: c.Lagging(), Reached: progress.Applied == position, Work: c.Work(progress)}
}
