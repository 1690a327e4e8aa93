package housekeeping

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// streamsTurn bounds one turn at filling, or at trimming, so that neither starves the other.
const streamsTurn = 5 * time.Second

// eventsCall asks for a stream's events after a number.
var eventsCall = peer.Method[eventsRequest, eventsAnswer]{Name: "events", MaxBytes: wire.FrameBytes(wire.MaxMessageBytes + stream.ChunkBytes)}

type eventsRequest struct {
	Stream string
	After  uint64
}

func (r *eventsRequest) Validate() error { return stream.CheckName(r.Stream) }

type eventsAnswer struct {
	Chunks []byte
	// ResumesAfter says, if there are no chunks, after which number the member's own events go on.
	ResumesAfter uint64
}

// Streams fills the holes in a replica's streams from the other members, and trims the streams.
type Streams struct {
	Store    *streamstore.Store
	MaxAge   time.Duration
	MaxBytes int64
	// Archive is the embedder's, and may be nil.
	Archive func(ctx context.Context, name string, events []lockstep.Event) error

	Clock    core.Guarded[core.Clock]
	Progress func() control.Progress
	// Peers and OtherVoters are in id order.
	Peers, OtherVoters func() []lockstep.MemberID
	// ReadPosition succeeds once this member's log has all that was committed before the call.
	ReadPosition func(context.Context) (lockstep.Position, bool)
	Dial         peer.Dialer
	Logger       *slog.Logger

	warnings accept.ThrottledLog
}

// Run returns when the context ends. A failure of the store is the store's to report.
func (s *Streams) Run(ctx context.Context) {
	for dial.Pause(ctx, tidyInterval) {
		s.fillHoles(ctx)
		if err := s.trim(ctx); err != nil && s.Store.Err() == nil && ctx.Err() == nil {
			s.warnings.Log(s.Logger, "the archive hook failed, so streams are not trimmed", "error", err)
		}
	}
}

func (s *Streams) trim(ctx context.Context) (err error) {
	var now int64
	var hasTime bool
	s.Clock.Read(func(c *core.Clock) { now, hasTime = c.Now() })
	incarnation := s.Progress().History.Incarnation
	if incarnation == 0 || !hasTime {
		return nil
	}
	retention := streamstore.Retention{Incarnation: incarnation, Before: now - int64(s.MaxAge), MaxBytes: s.MaxBytes}
	if s.Archive != nil {
		retention.Archive = func(name string, events []lockstep.Event) (err error) {
			defer func() {
				if value := recover(); value != nil {
					err = fmt.Errorf("it panicked: %v", value)
				}
			}()
			return s.Archive(ctx, name, events)
		}
	}
	for more, begun := true, time.Now(); more && err == nil && ctx.Err() == nil && time.Since(begun) < streamsTurn; {
		more, err = s.Store.Trim(retention)
	}
	return err
}

// fillHoles fetches the events that an image has made this replica skip. It gives some up only when every
// other voter has said, of one and the same place, that it is past them and does not have them.
func (s *Streams) fillHoles(ctx context.Context) {
	holes := s.Store.Holes()
	if len(holes) == 0 {
		return
	}
	// resumes holds, for each peer, where its own events go on after the start of each hole that it has denied.
	resumes, voters := map[lockstep.MemberID]map[string]uint64{}, s.OtherVoters()
	for _, member := range s.Peers() {
		resumes[member] = map[string]uint64{}
		if err := s.fetch(ctx, member, holes, resumes[member]); errors.Is(err, wire.ErrMalformed) {
			s.warnings.Log(s.Logger, "cannot use a member's events", "peer", member, "error", err)
		}
	}
	votersAreCurrent := sync.OnceValue(func() bool {
		// The image may have come with the membership of long ago, which the log has yet to bring up to date.
		_, follows := s.ReadPosition(ctx)
		return follows && slices.Equal(voters, s.OtherVoters())
	})
	for name, hole := range s.Store.Holes() {
		if hole != holes[name] || slices.ContainsFunc(voters, func(voter lockstep.MemberID) bool { return resumes[voter][name] == 0 }) || !votersAreCurrent() {
			continue
		}
		through := hole.Last
		for _, denied := range resumes {
			through = min(through, cmp.Or(denied[name], through))
		}
		s.warnings.Log(s.Logger, "no member has some events any more, so they count as trimmed", "stream", name, "from", hole.After+1, "to", through)
		s.Store.GiveUp(name, through)
	}
	_ = s.Store.Sync() // a failure stops the node
}

// fetch notes in resumes each of the holes for whose start the member has nothing.
func (s *Streams) fetch(ctx context.Context, from lockstep.MemberID, holes map[string]streamstore.Hole, resumes map[string]uint64) error {
	call, err := eventsCall.Open(ctx, s.Dial, from)
	if err != nil {
		return err
	}
	defer call.Close()
	begun := time.Now()
	for name, hole := range s.Store.Holes() {
		for hole.After < hole.Last && time.Since(begun) < streamsTurn {
			answer, err := call.Ask(eventsRequest{Stream: name, After: hole.After})
			if err != nil {
				return err
			}
			if len(answer.Chunks) == 0 {
				if answer.ResumesAfter > hole.After && hole == holes[name] {
					resumes[name] = answer.ResumesAfter
				}
				break
			}
			if hole.After, err = wire.CheckEvents(answer.Chunks, hole.After); err != nil {
				return err
			}
			if err := s.Store.Fill(name, answer.Chunks); err != nil {
				return fmt.Errorf("%w: %w", wire.ErrMalformed, err)
			}
		}
	}
	return nil
}

// Serve has a server send this member's events to those who ask.
func (s *Streams) Serve(server *peer.Server) {
	eventsCall.Handle(server, func(_ context.Context, _ ids.Replica, r eventsRequest) (eventsAnswer, error) {
		chunks, place, err := s.Store.Read(r.Stream, r.After, nil)
		return eventsAnswer{Chunks: chunks, ResumesAfter: place.After}, err
	})
}
