package engine

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/lni/dragonboat/v4/statemachine"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// Dragonboat takes a snapshot at whatever it has applied, A, and cannot be told to use the position
// of an image, P. So its snapshot is a streamHeader, the image at P, and the tail: the entries in
// (P, A], each a tailHeader and its data. Dragonboat checksums the whole. If P is 0 there is no image.

const (
	streamVersion     = 1
	streamHeaderBytes = 4 + 4*8 + 64
)

type streamHeader struct {
	Version     uint32
	Incarnation lockstep.Incarnation
	Image, Last lockstep.Position
	ImageBytes  int64
	Digest      [64]byte
}

func (h *streamHeader) image() snapshot.Image {
	return snapshot.Image{Position: h.Image, Bytes: h.ImageBytes, Digest: string(h.Digest[:])}
}

type tailHeader struct {
	Term  lockstep.Term
	Type  uint8
	Bytes uint32
}

// errAborted has dragonboat drop a snapshot in the making, instead of panicking.
var errAborted = statemachine.ErrSnapshotAborted

type snapshotPlan struct {
	image snapshot.Image
	last  lockstep.Position
}

// PrepareSnapshot runs while no entry is applied. It may not fail, so a plan can be empty.
//
// Update never sees Raft's own entries, so A can be above the last that it saw, by an amount that is
// not to be had. The plan is empty whenever that may be so; the next batch settles it.
func (m *stateMachine) PrepareSnapshot() (any, error) {
	plan := snapshotPlan{image: m.images.Newest(), last: lockstep.Position(m.updated.Load())}
	next, exists := m.log.Header(plan.last + 1)
	first, _ := m.log.Range()
	if (exists && !isProposal(next)) || plan.image.Position > plan.last || plan.image.Position+1 < first || m.failure.err() != nil {
		return snapshotPlan{}, nil //nolint:nilerr // dragonboat panics at an error here
	}
	return plan, nil
}

func (m *stateMachine) SaveSnapshot(prepared any, w io.Writer, _ statemachine.ISnapshotFileCollection, stop <-chan struct{}) error {
	plan := prepared.(snapshotPlan)
	if plan.image.Position == 0 {
		return errAborted
	}
	err := m.writeStream(stoppableWriter{w, stop}, plan)
	if err == nil {
		return nil
	}
	if !errors.Is(err, statemachine.ErrSnapshotStopped) && !errors.Is(err, log.ErrGone) {
		m.logger.Warn("cannot prepare a snapshot for lagging followers, so the log is not trimmed", "error", err)
	}
	return errAborted
}

func (m *stateMachine) writeStream(to io.Writer, plan snapshotPlan) error {
	w := bufio.NewWriterSize(to, 64<<10)
	header := streamHeader{
		Version: streamVersion, Incarnation: m.clusterID,
		Image: plan.image.Position, Last: plan.last, ImageBytes: plan.image.Bytes,
	}
	copy(header.Digest[:], plan.image.Digest)
	if err := binary.Write(w, binary.LittleEndian, header); err != nil {
		return err
	}
	if header.Image > 0 {
		if err := m.images.Copy(w, plan.image); err != nil {
			return err
		}
	}
	reader := m.log.NewReader()
	for i := header.Image + 1; i <= header.Last; i++ {
		e, err := reader.Read(i)
		if err != nil {
			return err
		}
		if err := binary.Write(w, binary.LittleEndian, tailHeader{Term: e.Term, Type: e.Type, Bytes: uint32(len(e.Data))}); err != nil {
			return err
		}
		if _, err := w.Write(e.Data); err != nil {
			return err
		}
	}
	return w.Flush()
}

// RecoverFromSnapshot runs when a snapshot has come from the leader, and again at every restart.
func (m *stateMachine) RecoverFromSnapshot(r io.Reader, _ []statemachine.SnapshotFile, stop <-chan struct{}) error {
	err := m.recover(bufio.NewReaderSize(stoppableReader{r, stop}, 64<<10))
	switch {
	case errors.Is(err, statemachine.ErrSnapshotStopped):
		return statemachine.ErrSnapshotStopped
	case errors.Is(err, log.ErrSuperseded):
		// A later snapshot has been saved, and is recovered next.
	case err != nil:
		m.failure.set(disk.Failedf("recovering from Raft's snapshot in %s: %w", m.dir, err))
	}
	return nil
}

func (m *stateMachine) recover(r io.Reader) error {
	var header streamHeader
	if err := binary.Read(r, binary.LittleEndian, &header); err != nil {
		return err
	}
	if header.Version != streamVersion {
		return disk.Newer("it", int(header.Version), streamVersion)
	}
	if _, last := m.log.Range(); header.Image > header.Last || header.Last > last {
		return fmt.Errorf("it has an image at %d and entries up to %d, but the log ends at %d", header.Image, header.Last, last)
	}
	start, found, err := m.startingPoint()
	if err == nil && !found {
		err = m.install(header, r)
		if err == nil {
			start, found, err = m.startingPoint()
		}
	}
	if err != nil {
		return err
	}
	if !found {
		return log.ErrSuperseded
	}
	raise(&m.offered, header.Image)
	m.observer.Installed(start)
	m.updated.Store(uint64(header.Last))
	m.log.Commit(header.Last)
	return nil
}

func (m *stateMachine) startingPoint() (lockstep.Position, bool, error) {
	first, _ := m.log.Range()
	return m.images.StartingPoint(first)
}

func (m *stateMachine) install(header streamHeader, r io.Reader) error {
	if header.Image > 0 {
		if err := m.images.Install(header.image(), r); err != nil {
			return err
		}
	}
	entry := log.Entry{Index: header.Image}
	return m.log.Backfill(header.Image+1, func() (log.Entry, error) {
		if entry.Index == header.Last {
			return entry, log.ErrSuperseded
		}
		var tail tailHeader
		if err := binary.Read(r, binary.LittleEndian, &tail); err != nil {
			return entry, err
		}
		data := bytes.NewBuffer(entry.Data[:0]) // grows as the bytes come, whatever size is claimed
		_, err := io.CopyN(data, r, int64(tail.Bytes))
		entry = log.Entry{Index: entry.Index + 1, Term: tail.Term, Type: tail.Type, Data: data.Bytes()}
		return entry, err
	})
}

func stopError(stop <-chan struct{}) error {
	select {
	case <-stop:
		return statemachine.ErrSnapshotStopped
	default:
		return nil
	}
}

type stoppableWriter struct {
	to   io.Writer
	stop <-chan struct{}
}

func (w stoppableWriter) Write(p []byte) (int, error) {
	if err := stopError(w.stop); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}

type stoppableReader struct {
	from io.Reader
	stop <-chan struct{}
}

func (r stoppableReader) Read(p []byte) (int, error) {
	if err := stopError(r.stop); err != nil {
		return 0, err
	}
	return r.from.Read(p)
}
