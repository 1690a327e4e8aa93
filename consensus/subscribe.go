package consensus

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func (r reader) mayRead(stream string) error {
	return r.authorize(r.conn, auth.Request{Principal: r.who, Action: auth.Subscribe, Stream: stream})
}

func (r reader) locate(frame wire.Frame) error {
	name, at, err := frame.Locate()
	if err != nil {
		return err
	}
	if err := r.mayRead(name); err != nil {
		return err
	}
	if !r.catchUp() {
		return r.tell(behind)
	}
	streams := r.config.Streams.Store
	if err := streams.Sync(); err != nil {
		return err
	}
	place, err := streams.Locate(name, at)
	if err != nil {
		return err
	}
	return r.tell(place)
}

// subscribe sends events until it can send no more, and then says why. TCP is its flow control.
func (r reader) subscribe(frame wire.Frame) error {
	request, err := frame.Subscribe()
	if err != nil {
		return err
	}
	name, after := request.Stream, request.After
	if err := r.mayRead(name); err != nil {
		return err
	}
	if checked, err := r.checkCursor(request); err != nil {
		return err
	} else if !checked {
		return r.tell(behind)
	}
	keepalives := time.NewTicker(wire.MaxKeepalive)
	defer keepalives.Stop()
	var chunks []byte
	// An answer is due at once, and at each tick. A member without a leader takes no new subscriber, but keeps
	// those that it has through an election.
	for due, first := true, true; ; first = false {
		var place wire.Place
		switch chunks, place, err = r.config.Streams.Store.Read(name, after, chunks[:0]); {
		case err != nil:
			return err
		case len(chunks) == 0 && place.Outcome != schema.OutcomeFound:
			return r.tell(place)
		case len(chunks) == 0 && due && (r.lagging() || (first && !r.ready())):
			return r.tell(behind)
		case len(chunks) > 0 || due:
			if err := r.sendEvents(chunks); err != nil {
				return err
			}
		}
		if after = place.After; len(chunks) == 0 && due {
			chunks = nil // an idle subscriber keeps no buffer
		}
		changed, forget := r.config.Streams.Store.Watch(name, after)
		select {
		case <-changed:
			due = false
		case <-keepalives.C:
			due = true
		case <-r.ctx.Done():
		}
		forget()
		if r.ctx.Err() != nil {
			return r.ctx.Err()
		}
	}
}

// checkCursor refuses a subscriber whose last event is not the one that this history has. It reports false if this node
// is too far behind to tell.
func (r reader) checkCursor(s wire.Subscribe) (checked bool, _ error) {
	streams := r.config.Streams.Store
	if streams.Last(s.Stream) < s.After && !r.catchUp() {
		return false, nil
	}
	if last := streams.Last(s.Stream); last < s.After {
		return true, forked(fmt.Sprintf("the cursor is after event %d, and the stream has %d", s.After, last))
	} else if s.SeenPosition == 0 || s.After == 0 {
		return true, nil
	}
	chunk, found, err := streams.Find(s.Stream, s.After)
	if found && (chunk.Entry != s.SeenPosition || chunk.Time != s.SeenTime) {
		return true, forked(fmt.Sprintf("event %d is not the one that this subscriber has had", s.After))
	}
	return true, err
}

func (r reader) sendEvents(chunks []byte) error {
	encoder := wire.BorrowEncoder()
	defer encoder.Return()
	return r.write(encoder.Events(chunks))
}
