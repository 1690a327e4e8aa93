package server

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/housekeeping"
	"github.com/lockstep-rsm/lockstep/log"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// maxBackups bounds those that a node sends at once.
const maxBackups = 2

// Backups sends backups. It takes no lock that a message needs for longer than a look.
type Backups struct {
	Replica *Replica
	Log     *log.Log
	Images  *snapshot.Store
	Streams *streamstore.Store
	// Pin keeps the images and the log from being trimmed.
	Pin        func() (unpin func())
	LowOnSpace func() bool
	// Manifest gives one with all that says whose backup it is, and when it is taken.
	Manifest func() lockstep.Manifest
	Logger   *slog.Logger

	count atomic.Int64
}

// serve sends all that was committed before the request.
func (b *Backups) serve(r *request) (any, error) {
	member := b.Manifest().Member
	defer b.count.Add(-1)
	if b.count.Add(1) > maxBackups {
		return nil, core.Declinef("member %d is already sending %d backups", member, maxBackups)
	}
	out := &backupWriter{backups: b, request: r, wasLow: b.LowOnSpace()}
	defer out.interruptIfHarmful()()
	if _, err := out.Write(nil); err != nil { // the client is patient from the first part on
		return nil, err
	}
	unpin := b.Pin()
	defer unpin()

	// In this order: an image's events are stored before it is, and an event's entry is committed before that.
	images := b.Images.List()
	if len(images) > 0 && b.Replica.Link.Progress().Applied < images[0].Position {
		// One from the leader is the exception: the streams show their holes only once the agent has loaded it.
		return nil, busy("the node's service has yet to load its newest image")
	}
	streams, err := b.Streams.View()
	if err != nil {
		return nil, err
	}
	defer streams.Close()
	last, known := b.Replica.Reads.Position(r.ctx)
	switch {
	case !known || last == 0:
		return nil, &core.NotLeader{}
	case streams.Incomplete > 0:
		return nil, core.Declinef("member %d has yet to fetch some events from the others", member)
	}
	source := b.source(images, last)
	source.Published = streams.Through
	source.Streams = func(to stream.Sink) error {
		unpin()
		return streams.Export(to)
	}
	buffered := bufio.NewWriterSize(out, wire.BackupPartBytes)
	if err := backup.Write(buffered, source); err != nil {
		return nil, err
	}
	if err := buffered.Flush(); err != nil {
		return nil, err
	}
	b.Logger.Info("sent a backup", "principal", r.who.Name, "to", r.conn.RemoteAddr().String(), "position", last)
	return last, nil
}

// source starts as far back as the log does.
func (b *Backups) source(images []snapshot.Image, last lockstep.Position) backup.Source {
	first, _ := b.Log.Range()
	manifest, reader := b.Manifest(), engine.NewReader(b.Log)
	manifest.Term, manifest.From, manifest.Last, manifest.Committed = b.Log.State().Term, first-1, last, last
	s := backup.Source{
		Manifest: manifest,
		Image:    func(image lockstep.BackupImage, to io.Writer) error { return b.Images.Copy(to, snapshot.Image(image)) },
		Entry: func(position lockstep.Position) (control.Entry, error) {
			entry, held, err := reader.Read(position)
			if err == nil && !held {
				err = fmt.Errorf("member %d fell so far behind that a snapshot has replaced its log", manifest.Member)
			}
			return entry, err
		},
	}
	for _, image := range slices.Backward(images) {
		if image.Position+1 >= first && image.Position <= last {
			s.Images = append(s.Images, lockstep.BackupImage(image))
		}
	}
	if first > 1 && len(s.Images) > 0 {
		s.From = s.Images[0].Position
	}
	return s
}

// backupWriter cuts a backup into frames. It gives up as soon as going on could harm the node, or the backup.
type backupWriter struct {
	backups *Backups
	request *request
	encoder wire.Encoder
	// wasLow lets a node that is short of space already be backed up, until it has an image to remove.
	wasLow bool
}

func (w *backupWriter) harm() error {
	switch b := w.backups; {
	case w.request.ctx.Err() != nil:
		return core.ErrStopped
	case b.Replica.Health.Diverged():
		return lockstep.ErrDiverged
	case b.LowOnSpace() && (!w.wasLow || len(b.Images.List()) > housekeeping.KeptImages):
		return errors.New("the node is low on disk space, and a backup keeps it from trimming")
	}
	return nil
}

// interruptIfHarmful ends a write that waits for a slow client, if the backup must be given up meanwhile.
func (w *backupWriter) interruptIfHarmful() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for dial.Pause(ctx, core.SweepInterval) {
			if w.harm() != nil {
				_ = w.request.conn.SetWriteDeadline(time.Now())
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// Write sends a frame even for no bytes.
func (w *backupWriter) Write(p []byte) (n int, err error) {
	conn := w.request.conn
	for more := true; more; more = n < len(p) {
		if err := w.harm(); err != nil {
			return n, err
		}
		part := p[n:min(n+wire.BackupPartBytes, len(p))]
		err = conn.SetWriteDeadline(time.Now().Add(readerPatience))
		if err == nil {
			_, err = conn.Write(w.encoder.BackupPart(part))
		}
		if err != nil {
			w.backups.Logger.Warn("a backup is given up", "to", conn.RemoteAddr().String(), "reason", cmp.Or(w.harm(), err))
			_ = conn.Close() // nothing can follow half a frame
			return n, err
		}
		n += len(part)
	}
	return n, nil
}
