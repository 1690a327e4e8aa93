package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/housekeeping"
	"github.com/lockstep-rsm/lockstep/log"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/control"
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
	Pin  func() (unpin func())
	Disk *housekeeping.Disk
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
	r.tellsOfCut.Store(true) // its client does not come back to be told
	out := &backupWriter{backups: b, request: r, wasNearlyLow: b.Disk.NearlyLow(), wasLow: b.Disk.Low()}
	defer out.finishFrame()                   // after the files are let go, since it waits for the client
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
	// wasNearlyLow and wasLow let a node that is short of space already be backed up, until it has something to remove.
	wasNearlyLow, wasLow bool
	// written is not nil while a goroutine writes a frame, and gets its outcome. That goroutine has the encoder's buffer.
	written chan error
}

func (w *backupWriter) harm() error {
	switch b := w.backups; {
	case w.request.node.Err() != nil:
		return core.ErrStopped
	case w.request.ctx.Err() != nil:
		return context.Cause(w.request.ctx)
	case b.Replica.Health.Diverged():
		return lockstep.ErrDiverged
	case w.needsSpace():
		return errors.New("the node is running low on disk space, and a backup keeps it from trimming; " +
			"try again, over a faster link or from another member, or free some space")
	}
	return nil
}

// needsSpace turns true ahead of the mark at which a leader takes no messages, so that trimming has time to work.
func (w *backupWriter) needsSpace() bool {
	b := w.backups
	hasWorsened := !w.wasNearlyLow || (b.Disk.Low() && !w.wasLow)
	return b.Disk.NearlyLow() && (hasWorsened || b.Streams.HasSurplus() || len(b.Images.List()) > housekeeping.KeptImages)
}

// Write sends a frame even for no bytes. It must not be called again after an error.
func (w *backupWriter) Write(p []byte) (n int, _ error) {
	for more := true; more; more = n < len(p) {
		part := p[n:min(n+wire.BackupPartBytes, len(p))]
		if err := w.send(part); err != nil {
			w.backups.Logger.Warn("a backup is given up", "to", w.request.conn.RemoteAddr().String(), "reason", err)
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

// send does not wait for a slow client once the backup must be given up. The frame goes on, so that the reason can follow it.
func (w *backupWriter) send(part []byte) error {
	if err := w.harm(); err != nil {
		return err
	}
	conn, frame, written := w.request.conn, w.encoder.BackupPart(part), make(chan error, 1)
	w.written = written
	go func() {
		err := conn.SetWriteDeadline(time.Now().Add(readerPatience))
		if err == nil {
			_, err = conn.Write(frame)
		}
		if err != nil {
			_ = conn.Close() // nothing can follow half a frame
		}
		written <- err
	}()
	for {
		select {
		case err := <-written:
			w.written = nil
			return err
		case <-time.After(core.SweepInterval):
			if err := w.harm(); err != nil {
				return err
			}
		}
	}
}

// finishFrame waits for a write that send has left behind.
func (w *backupWriter) finishFrame() {
	if w.written != nil {
		defer context.AfterFunc(w.request.node, func() { _ = w.request.conn.Close() })()
		<-w.written
	}
}
