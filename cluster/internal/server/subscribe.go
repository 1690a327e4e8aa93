package server

import (
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// locate finds the place in a stream that a time falls at.
func (s *Readers) locate(r *reading, frame wire.Frame) error {
	name, at, err := frame.Locate()
	if err != nil {
		return err
	}
	if err := r.authorize(auth.Request{Action: auth.ActionSubscribe, Stream: name}); err != nil {
		return err
	}
	if !s.Replica.Reads.CatchUp(r.ctx) {
		return r.sendBehind()
	}
	place, err := s.Streams.Locate(name, at)
	if errors.Is(err, streamstore.ErrSlow) {
		return r.sendBehind()
	} else if err != nil {
		return err
	}
	return r.sendPlace(place)
}

// subscribe sends events until it can send no more, and then says why. TCP is its flow control.
func (s *Readers) subscribe(r *reading, frame wire.Frame) error {
	request, err := frame.Subscribe()
	if err != nil {
		return err
	}
	name, after := request.Stream, request.After
	if err := r.authorize(auth.Request{Action: auth.ActionSubscribe, Stream: name}); err != nil {
		return err
	}
	r.row.setName(name)
	defer r.row.setName("")
	if s.Streams.Last(name) < after && !s.Replica.Reads.CatchUp(r.ctx) {
		return r.sendBehind() // too far to judge the cursor
	}
	if err := s.checkCursor(request); errors.Is(err, streamstore.ErrSlow) {
		return r.sendBehind()
	} else if err != nil {
		return err
	}
	keepalives := time.NewTicker(wire.MaxKeepalive)
	defer keepalives.Stop()
	var chunks []byte
	// An answer is due at once, and at each tick. A member without a leader takes no new subscriber, but keeps
	// those that it has through an election.
	for due, first := true, true; r.ctx.Err() == nil; first = false {
		var place wire.Place
		chunks, place, err = s.Streams.Read(name, after, chunks[:0])
		idle := len(chunks) == 0
		switch {
		case err != nil:
			return err
		case idle && place.Outcome != schema.OutcomeFound:
			return r.sendPlace(place)
		case idle && due && (s.Replica.Health.Lagging() || (first && !core.Get(s.Replica.Observed, (*core.Observation).InTerm))):
			return r.sendBehind()
		case !idle || due:
			if err := sendEvents(r, chunks, place.After-after); err != nil {
				return err
			}
		}
		if idle && due {
			chunks = nil // an idle subscriber keeps no buffer
		}
		after = place.After
		changed, forget := s.Streams.Watch(name, after)
		select {
		case <-changed:
			due = false
		case <-keepalives.C:
			due = true
		case <-r.ctx.Done():
		}
		forget()
	}
	return r.ctx.Err()
}

// checkCursor refuses a subscriber whose last event is not the one that this history has.
func (s *Readers) checkCursor(request wire.Subscribe) error {
	if last := s.Streams.Last(request.Stream); last < request.After {
		return core.Forked(fmt.Sprintf("the cursor is after event %d, and the stream has %d", request.After, last))
	}
	if request.SeenPosition == 0 || request.After == 0 {
		return nil
	}
	chunk, found, err := s.Streams.Find(request.Stream, request.After)
	if found && (chunk.Entry != request.SeenPosition || chunk.Time != request.SeenTime) {
		return core.Forked(fmt.Sprintf("event %d is not the one that this subscriber has had", request.After))
	}
	return err
}

func sendEvents(r *reading, chunks []byte, count uint64) error {
	encoder := wire.BorrowEncoder()
	defer encoder.Return()
	if len(chunks) == 0 {
		return r.write(encoder.Events(nil)) // a keepalive
	}
	return r.deliver(encoder.Events(chunks), count)
}
