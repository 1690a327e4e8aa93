package consensus

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// An automatic snapshot is delegated: the action names one follower, which alone pauses its service.
// Every other member, on applying the action, fetches that image. It sends the position, and gets an
// imageReport for each imagePoll until the image is ready or will never be; a ready one then follows.

const imagePoll = 10 * time.Millisecond

type delegatedImage struct {
	position ids.Position
	taker    ids.Member
	// digest is that of this replica's output at the position.
	digest uint64
	// reached is set once the taker has said that it has applied the position.
	reached bool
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
	// Reached is whether it has applied the position.
	Reached bool
	Bytes   int64
	Digest  [64]byte
}

// snapshotIfDue also replaces an image that may be a copy from a member which has since diverged. That member's state
// may have been wrong before its output was, and a restart would bring it back.
func (m *Module) snapshotIfDue(l *leadership) {
	last, suspect := max(m.images.Newest().Position, m.agent.lastSnapshot), false
	m.confirmer.read(func(t *confirm.Tally) { suspect = t.Suspects(last) })
	due := suspect || m.log.Bytes(last, m.agent.progress.Applied) >= m.snapshotSpacing()
	if due && l.sequencer.started && len(l.actions) == 0 && m.agent.wanted.taker == 0 {
		m.requestSnapshot(l)
	}
}

// snapshotSpacing is at least as much log as the last image was large, so that however big the state
// grows, writing images costs no more than writing the log.
func (m *Module) snapshotSpacing() int64 { return max(m.config.SnapshotBytes, m.images.Newest().Bytes) }

// takerIsLate reports whether the next snapshot would be due, and the taker has yet to begin this one.
func (m *Module) takerIsLate() bool {
	want := m.agent.wanted
	return want.taker != 0 && !want.reached && m.log.Bytes(want.position, m.log.CommitPosition()) > m.snapshotSpacing()
}

// waitsForTaker reports whether the leader must hold messages back: because the log would otherwise
// outrun a paused taker until that stops, or because even the last follower that could be asked lags.
func (m *Module) waitsForTaker(l *leadership) bool {
	want := m.agent.wanted
	outrun := want.taker != 0 && m.log.Bytes(want.position, m.log.CommitPosition()) > m.config.MaxLagBytes/2
	return outrun || (m.takerIsLate() && !m.hasOtherTaker(l))
}

func (m *Module) hasOtherTaker(l *leadership) bool { return l.failedTakers+1 < len(m.otherVoters()) }

// requestSnapshot has every member take its own if no follower can: a pause is better than a full disk.
func (m *Module) requestSnapshot(l *leadership) {
	request := batch.ClusterActionRequest{Action: schema.ActionSnapshot}
	if takers := m.otherVoters(); l.failedTakers < len(takers) {
		request.Taker = takers[l.taker%len(takers)]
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
		err = h.exchange(h.ctx, want.taker, imageTopic, func(taker io.ReadWriter) error { return h.fetchImage(taker, want) })
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.agent.wanted.position != want.position || h.ctx.Err() != nil {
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

func (h *housekeeper) fetchImage(taker io.ReadWriter, want delegatedImage) error {
	position := want.position
	if err := binary.Write(taker, binary.LittleEndian, position); err != nil {
		return err
	}
	work, workedAt := uint64(0), time.Now()
	for {
		var report imageReport
		switch err := binary.Read(taker, binary.LittleEndian, &report); {
		case err != nil:
			return err
		case !h.stillWants(position, report):
			return errors.New("it is too far behind")
		case report.State == imageReady:
			return h.install(snapshot.Image{Position: position, Bytes: report.Bytes, Digest: string(report.Digest[:])}, want.digest, taker)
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

// install refuses the image of a taker whose output has differed from this replica's, which may not yet
// have been found out.
func (h *housekeeper) install(listed snapshot.Image, digest uint64, from io.Reader) error {
	var start bytes.Buffer
	r, err := image.NewReader(io.TeeReader(io.LimitReader(from, listed.Bytes), &start))
	if err != nil {
		return err
	}
	if r.Header.Digest != digest {
		return errors.New("its output differs from this replica's")
	}
	// As for an image of its own: a restart from it would not publish the earlier events again.
	if err := h.config.Streams.Store.Sync(); err != nil {
		return err
	}
	return h.images.Install(listed, io.MultiReader(&start, from))
}

// stillWants notes how far the taker is, and reports whether to go on waiting for it.
func (h *housekeeper) stillWants(position ids.Position, report imageReport) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.agent.wanted.position != position {
		return report.State == imageReady
	}
	h.agent.wanted.reached = report.Reached
	return h.leadership == nil || !h.takerIsLate() || !h.hasOtherTaker(h.leadership)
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
	if image, found := m.images.At(position); found {
		report := imageReport{State: imageReady, Reached: true, Bytes: image.Bytes}
		copy(report.Digest[:], image.Digest)
		return report
	}
	if progress.Applied > position || (progress.Applied == position && !progress.Imaging) {
		return imageReport{State: imageAbsent, Reached: true}
	}
	return imageReport{State: imagePending, Imaging: progress.Imaging, Reached: progress.Applied == position, Work: m.work(progress)}
}
