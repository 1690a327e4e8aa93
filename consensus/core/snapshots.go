package core

import (
	"errors"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// Snapshots decides when a snapshot is taken, and by whom.
//
// An automatic snapshot is delegated: its action names one follower, the taker, which alone pauses its service.
// Every other member, on applying the action, wants a copy of the taker's image.
type Snapshots struct {
	node  *node
	agent *agent
	// last is where one was last attempted, so that a failing one is not tried without pause.
	last   lockstep.Position
	wanted WantedImage
	// takerBehind is set while the taker's last word is that it has yet to reach the wanted image's position.
	takerBehind bool
}

// WantedImage is one that another member has been told to take.
type WantedImage struct {
	Position lockstep.Position
	// Taker is 0 if no image is wanted.
	Taker lockstep.MemberID
	// Digest is that of this replica's output at the position.
	Digest uint64
}

// takers is a leader's choice of the follower that takes snapshots.
type takers struct {
	// turn counts through the other voters, and moves on when one fails. failed is how many have since the last image.
	turn, failed int
}

func (s *Snapshots) onAck(ack control.ServiceAck) {
	if ack.Kind != control.AckSnapshot {
		return
	}
	s.last, s.node.out.ImagesChanged = ack.Position, true
	if ack.Err != nil && !errors.Is(ack.Err, control.ErrDeferred) {
		s.node.warn("a snapshot failed, so the log is not trimmed", "position", ack.Position, "error", ack.Err)
	}
}

func (s *Snapshots) onAction(e control.ActionApplied) {
	if taker := e.Request.Taker; taker != 0 && taker != s.node.self {
		s.last, s.wanted, s.takerBehind = e.Position, WantedImage{Position: e.Position, Taker: taker, Digest: e.Digest}, false
		s.node.out.ImagesChanged = true
	}
}

// requestIfDue also replaces an image that may be a copy from a member which has since diverged. That member's state
// may have been wrong before its output was, and a restart would bring it back.
func (s *Snapshots) requestIfDue(l *leadership) {
	storage := s.node.config.Storage
	newest, _ := storage.NewestImage()
	last := max(newest, s.last)
	if l.tally.Suspects(last) || storage.LogBytes(last, s.node.Progress.Applied) >= s.spacing() {
		s.RequestIfIdle()
	}
}

// spacing is at least as much log as the last image was large, so that however big the state
// grows, writing images costs no more than writing the log.
func (s *Snapshots) spacing() int64 {
	_, bytes := s.node.config.Storage.NewestImage()
	return max(s.node.config.SnapshotBytes, bytes)
}

// RequestIfIdle has a snapshot taken if this member leads, and neither an action nor an image is on its way.
func (s *Snapshots) RequestIfIdle() (requested bool) {
	l := s.node.leadership
	if l == nil || !l.sequencer.started || len(l.actions) > 0 || s.wanted.Taker != 0 {
		return false
	}
	s.request(l)
	return true
}

// EnsureImage has a snapshot taken if there is no image yet. It reports false if this member does not lead.
func (s *Snapshots) EnsureImage() bool {
	l := s.node.leadership
	if l == nil {
		return false
	}
	if newest, _ := s.node.config.Storage.NewestImage(); newest == 0 {
		s.request(l)
	}
	s.node.out.ImagesChanged = true
	return true
}

// request has every member take its own if no follower can: a pause is better than a full disk.
func (s *Snapshots) request(l *leadership) {
	request := batch.ClusterActionRequest{Action: schema.ActionSnapshot}
	if followers := s.node.otherVoters; l.takers.failed < len(followers) {
		request.Taker = followers[l.takers.turn%len(followers)]
	} else {
		l.takers.failed = 0
	}
	l.requestAction(request)
}

// TakeOwn has this member alone take a snapshot, outside the log.
func (s *Snapshots) TakeOwn() { s.node.command(control.TakeSnapshot{}) }

func (s *Snapshots) logSinceWanted() int64 {
	storage := s.node.config.Storage
	return storage.LogBytes(s.wanted.Position, storage.CommitPosition())
}

// takerIsLate reports whether the next snapshot would be due, and the taker has yet to begin this one.
func (s *Snapshots) takerIsLate() bool { return s.takerBehind && s.logSinceWanted() > s.spacing() }

func (s *Snapshots) hasOtherTaker(l *leadership) bool {
	return l.takers.failed+1 < len(s.node.otherVoters)
}

// holdsMessages reports whether the leader must hold messages back: because the log would otherwise
// outrun a paused taker until that stops, or because even the last follower that could be asked lags.
func (s *Snapshots) holdsMessages(l *leadership) bool {
	if s.wanted.Taker == 0 {
		return false
	}
	return s.logSinceWanted() > s.node.config.MaxLagBytes/2 || (s.takerIsLate() && !s.hasOtherTaker(l))
}

// Wanted is the image to fetch. Fetched must be told of the outcome.
func (s *Snapshots) Wanted() WantedImage { return s.wanted }

// TakerReport is a taker's word on how far it is with an image.
type TakerReport struct {
	Begun, Finished bool
	// Lagging says that its lag is too high.
	Lagging bool
}

// TakerReported reports whether to go on with the fetch. A leader holds messages back for its last taker only if that is
// about to catch up, and never waits for one that has ceased to vote, whose successor may be waiting for this very image.
func (s *Snapshots) TakerReported(position lockstep.Position, r TakerReport) bool {
	if s.wanted.Position != position {
		return r.Finished
	}
	s.takerBehind = !r.Begun
	l := s.node.leadership
	switch {
	case l == nil || r.Begun:
		return true
	case !slices.Contains(s.node.otherVoters, s.wanted.Taker):
		return false
	}
	return !s.takerIsLate() || (!s.hasOtherTaker(l) && !r.Lagging)
}

// MayResume reports whether there is time to wait for a copy that has broken off. A leader turns to the next follower long
// before it would have to hold messages back, and at once if the taker has been removed or a later image is wanted.
func (s *Snapshots) MayResume(position lockstep.Position) bool {
	n := s.node
	if n.leadership == nil {
		return true
	}
	return s.wanted.Position == position && slices.Contains(n.otherVoters, s.wanted.Taker) && s.logSinceWanted() < n.config.MaxLagBytes/4
}

// Fetched ends the wait for an image. After a failure a leader turns to the next follower. A follower, whose pause
// holds up nobody, takes its own.
func (s *Snapshots) Fetched(position lockstep.Position, failure error) {
	if s.wanted.Position != position || s.node.stopped {
		return
	}
	taker, l := s.wanted.Taker, s.node.leadership
	s.wanted = WantedImage{}
	switch {
	case failure == nil && l != nil:
		l.takers.failed = 0
	case failure != nil && l != nil:
		s.node.info("a follower gave no snapshot, so another member will take one", "follower", taker, "reason", failure)
		l.takers.turn++
		l.takers.failed++
		s.request(l)
	case failure != nil:
		s.TakeOwn()
	}
}

// InUse reports whether the agent has been told to load an image, and may not have done so yet.
func (s *Snapshots) InUse(image lockstep.Position) bool {
	return s.agent.joining && s.agent.joinImage == image
}
