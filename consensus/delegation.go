package consensus

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// An automatic snapshot is delegated: the action names one follower, which alone pauses its service.
// Every other member, on applying the action, fetches that image. It sends the position, and gets an
// imageReport for each imagePoll until the image is ready or will never be; a ready one then follows.

const (
	imagePoll = 10 * time.Millisecond
	// imagingPatience multiplies the stall timeout for a taker that is in OnTakeSnapshot, which may well
	// encode a large state in memory before it writes a byte.
	imagingPatience = 10
)

type delegatedImage struct {
	position ids.Position
	taker    ids.Member
}

type imageState uint8

const (
	imagePending imageState = iota + 1
	imageReady
	imageAbsent
)

type imageReport struct {
	State imageState
	// Work changes as long as the taker makes progress.
	Work    uint64
	Imaging bool
	Bytes   int64
	Digest  [64]byte
}

// snapshotIfDue waits for at least as much log as the last image was large, so that however big the
// state grows, writing images costs no more than writing the log.
func (m *Module) snapshotIfDue(l *leadership) {
	newest := m.images.Newest()
	grown := m.log.Bytes(max(newest.Position, m.agent.lastSnapshot), m.agent.progress.Applied)
	if l.sequencer.started && len(l.actions) == 0 && m.agent.wanted.taker == 0 && grown >= max(m.config.SnapshotBytes, newest.Bytes) {
		m.requestSnapshot(l)
	}
}

// requestSnapshot has every member take its own if no follower can: a pause is better than a full disk.
func (m *Module) requestSnapshot(l *leadership) {
	request := batch.ClusterActionRequest{Action: schema.ActionSnapshot}
	if l.failedTakers < len(m.peers) {
		request.Taker = m.peers[l.taker%len(m.peers)]
	} else {
		l.failedTakers = 0
	}
	l.requestAction(request)
}

// obtainImage fetches the image that is wanted, if any. If it cannot, a leader turns to the next
// follower, and a follower, whose pause holds up nobody, takes its own.
func (h *housekeeper) obtainImage() {
	h.mu.Lock()
	want := h.agent.wanted
	h.mu.Unlock()
	if want.taker == 0 {
		return
	}
	var err error
	if h.images.Newest().Position < want.position {
		err = h.engine.Exchange(h.ctx, want.taker, func(taker io.ReadWriter) error { return h.fetchImage(taker, want.position) })
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.agent.wanted != want || h.ctx.Err() != nil {
		return
	}
	h.agent.wanted = delegatedImage{}
	switch l := h.leadership; {
	case err == nil && l != nil:
		l.failedTakers = 0
	case err != nil && l != nil:
		h.logger.Info("a follower gave no snapshot, so another member will take one", "follower", want.taker, "reason", err)
		l.taker++
		l.failedTakers++
		h.requestSnapshot(l)
	case err != nil:
		h.command(control.TakeSnapshot{})
	}
}

func (h *housekeeper) fetchImage(taker io.ReadWriter, position ids.Position) error {
	if err := binary.Write(taker, binary.LittleEndian, position); err != nil {
		return err
	}
	work, workedAt := uint64(0), time.Now()
	for {
		var report imageReport
		switch err := binary.Read(taker, binary.LittleEndian, &report); {
		case err != nil:
			return err
		case report.State == imageReady:
			return h.images.Install(snapshot.Image{Position: position, Bytes: report.Bytes, Digest: string(report.Digest[:])}, taker)
		case report.State != imagePending:
			return errors.New("it has no image at that position")
		case report.Work != work:
			work, workedAt = report.Work, time.Now()
		case report.Imaging && time.Since(workedAt) < imagingPatience*h.config.StallTimeout:
		case time.Since(workedAt) > h.config.StallTimeout:
			return errors.New("its service makes no progress")
		}
	}
}

// serveImage ends when the asker hangs up, or when this node stops.
func (m *Module) serveImage(asker io.ReadWriter) error {
	var position ids.Position
	if err := binary.Read(asker, binary.LittleEndian, &position); err != nil {
		return err
	}
	report := m.reportImage(position)
	for ; report.State == imagePending; report = m.reportImage(position) {
		if err := binary.Write(asker, binary.LittleEndian, report); err != nil {
			return err
		}
		time.Sleep(imagePoll)
	}
	if err := binary.Write(asker, binary.LittleEndian, report); err != nil || report.State != imageReady {
		return err
	}
	file, err := m.images.Open(position)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(asker, file)
	return err
}

func (m *Module) reportImage(position ids.Position) imageReport {
	// The progress is read first: by the time that it has passed a snapshot, the image is listed.
	progress := m.link.Progress()
	images := m.images.List()
	if i := slices.IndexFunc(images, func(image snapshot.Image) bool { return image.Position == position }); i >= 0 {
		report := imageReport{State: imageReady, Bytes: images[i].Bytes}
		copy(report.Digest[:], images[i].Digest)
		return report
	}
	if progress.Applied > position || (progress.Applied == position && !progress.Imaging) {
		return imageReport{State: imageAbsent}
	}
	return imageReport{State: imagePending, Imaging: progress.Imaging, Work: uint64(progress.Applied) + m.link.Pulse.Load() + m.images.Written()}
}
