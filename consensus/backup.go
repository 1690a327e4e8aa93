package consensus

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// maxBackups bounds those that a node sends at once.
const maxBackups = 2

// backups is those that are being sent.
type backups struct {
	count atomic.Int64
	// reading is shared by each until it has read its images and entries. The housekeeper removes none meanwhile.
	reading sync.RWMutex
}

// serveBackup sends all that was committed before the request. It takes no lock that a message needs.
func (m *Module) serveBackup(call *adminCall) (any, error) {
	defer m.backups.count.Add(-1)
	if m.backups.count.Add(1) > maxBackups {
		return nil, declined("member %d is already sending %d backups", m.member, maxBackups)
	}
	out := &backupSender{Module: m, call: call, wasLow: m.lowOnSpace.Load()}
	defer out.watch()()
	if _, err := out.Write(nil); err != nil { // the client is patient from the first part on
		return nil, err
	}
	m.backups.reading.RLock()
	release := sync.OnceFunc(m.backups.reading.RUnlock)
	defer release()

	// In this order: an image's events are stored before it is, and an event's entry is committed before that.
	images := m.images.List()
	if len(images) > 0 && m.link.Progress().Applied < images[0].Position {
		// One from the leader is the exception: the streams show their holes only once the agent has loaded it.
		return nil, &refusal{Code: schema.RefusalBusy, Text: "the node's service has yet to load its newest image"}
	}
	streams, err := m.config.Streams.Store.View()
	if err != nil {
		return nil, err
	}
	defer streams.Close()
	last, known := m.readPosition()
	switch {
	case !known || last == 0:
		return nil, &redirection{}
	case streams.Incomplete > 0:
		return nil, declined("member %d has yet to fetch some events from the others", m.member)
	}
	source := m.backupSource(images, last)
	source.Published = streams.Through
	source.Streams = func(to stream.Sink) error {
		release()
		return streams.Export(to)
	}
	buffered := bufio.NewWriterSize(out, wire.BackupPartBytes)
	if err := backup.Write(buffered, source); err != nil {
		return nil, err
	}
	if err := buffered.Flush(); err != nil {
		return nil, err
	}
	m.logger.Info("sent a backup", "principal", call.who.Name, "to", call.conn.RemoteAddr().String(), "position", last)
	return last, nil
}

// backupSource starts as far back as the log does.
func (m *Module) backupSource(images []snapshot.Image, last ids.Position) backup.Source {
	first, _ := m.log.Range()
	members, _ := m.engine.Membership()
	reader := engine.NewReader(m.log)
	s := backup.Source{
		Manifest: backup.Manifest{
			Cluster: m.cluster.Name, Incarnation: m.cluster.Incarnation, Member: m.member, Voters: members.Voters(),
			Term: m.log.State().Term, From: first - 1, Last: last, Committed: last, Inherited: m.config.Inherited,
			Quarantine: m.config.Quarantine, Taken: m.config.Clock().UTC(),
		},
		Image: func(image backup.Image, to io.Writer) error { return m.images.Copy(to, snapshot.Image(image)) },
		Entry: func(position ids.Position) (control.Entry, error) {
			entry, held, err := reader.Read(position)
			if err == nil && !held {
				err = fmt.Errorf("member %d fell so far behind that a snapshot has replaced its log", m.member)
			}
			return entry, err
		},
	}
	for _, image := range slices.Backward(images) {
		if image.Position+1 >= first && image.Position <= last {
			s.Images = append(s.Images, backup.Image(image))
		}
	}
	if first > 1 && len(s.Images) > 0 {
		s.From = s.Images[0].Position
	}
	return s
}

// backupSender cuts a backup into frames. It gives up as soon as what the backup holds back could harm the node.
type backupSender struct {
	*Module
	call    *adminCall
	encoder wire.Encoder
	// wasLow lets a node that is short of space already be backed up, until it has an image to remove.
	wasLow bool
}

func (s *backupSender) hindrance() error {
	switch {
	case s.ctx.Err() != nil:
		return ErrStopped
	case s.diverged():
		return confirm.ErrDiverged
	case s.lowOnSpace.Load() && (!s.wasLow || len(s.images.List()) > keptImages):
		return errors.New("the node is low on disk space, and a backup keeps it from trimming")
	}
	return nil
}

// watch ends a write that waits for a slow client, if a hindrance comes up meanwhile.
func (s *backupSender) watch() (stop func()) {
	stopped := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		ticker := time.NewTicker(sweepInterval)
		defer ticker.Stop()
		for {
			select {
			case <-stopped:
				return
			case <-ticker.C:
				if s.hindrance() != nil {
					_ = s.call.conn.SetWriteDeadline(time.Now())
				}
			}
		}
	})
	return func() {
		close(stopped)
		watching.Wait()
	}
}

// Write sends a frame even for no bytes.
func (s *backupSender) Write(p []byte) (n int, err error) {
	for more := true; more && err == nil; more = n < len(p) {
		part := p[n:min(n+wire.BackupPartBytes, len(p))]
		if err = s.hindrance(); err != nil {
			break
		}
		if err = s.call.conn.SetWriteDeadline(time.Now().Add(readerPatience)); err == nil {
			_, err = s.call.conn.Write(s.encoder.BackupPart(part))
		}
		if err != nil {
			s.logger.Warn("a backup is given up", "to", s.call.conn.RemoteAddr().String(), "reason", cmp.Or(s.hindrance(), err))
			_ = s.call.conn.Close() // nothing can follow half a frame
			break
		}
		n += len(part)
	}
	return n, err
}
