package consensus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// StreamsConfig is the module's part in streams: it serves them, fills their holes and trims them.
type StreamsConfig struct {
	Store      *streamstore.Store
	MaxReaders int64
	MaxAge     time.Duration
	MaxBytes   int64
	Archive    func(ctx context.Context, name string, events []stream.Event) error
}

// streamsTurn bounds one turn at filling, or at trimming, so that neither starves the other.
const streamsTurn = 5 * time.Second

// keepStreams has a goroutine of its own, since it waits for peers and for the user's archive.
func (m *Module) keepStreams() {
	ticker := time.NewTicker(tidyInterval)
	defer ticker.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
		m.fillHoles()
		if err := m.trimStreams(); err != nil && m.config.Streams.Store.Err() == nil && m.ctx.Err() == nil {
			m.complaints.Log(m.logger, "the archive hook failed, so streams are not trimmed", "error", err)
		}
	}
}

func (m *Module) trimStreams() (err error) {
	c := m.config.Streams
	history, known := m.history()
	now, hasTime := m.time.now(0)
	if !known || !hasTime {
		return nil
	}
	retention := streamstore.Retention{Incarnation: history.Incarnation, Before: now - int64(c.MaxAge), MaxBytes: c.MaxBytes}
	if c.Archive != nil {
		retention.Archive = func(name string, events []stream.Event) (err error) {
			defer func() {
				if value := recover(); value != nil {
					err = fmt.Errorf("it panicked: %v", value)
				}
			}()
			return c.Archive(m.ctx, name, events)
		}
	}
	for more, begun := true, time.Now(); more && err == nil && m.ctx.Err() == nil && time.Since(begun) < streamsTurn; {
		more, err = c.Store.Trim(retention)
	}
	return err
}

// fillHoles fetches the events that an image has made this replica skip. It gives some up only when every
// other voter has said, of one and the same place, that it is past them and does not have them.
func (m *Module) fillHoles() {
	streams := m.config.Streams.Store
	holes := streams.Holes()
	if len(holes) == 0 {
		return
	}
	// resumes holds, for each peer, where its own events go on after the start of each hole that it has denied.
	resumes, voters := map[ids.Member]map[string]uint64{}, m.otherVoters()
	for _, peer := range m.peers() {
		resumes[peer] = map[string]uint64{}
		err := m.exchange(m.ctx, peer, eventsTopic, func(conn io.ReadWriter) error { return m.fetchEvents(conn, holes, resumes[peer]) })
		if errors.Is(err, wire.ErrMalformed) {
			m.complaints.Log(m.logger, "cannot use a member's events", "peer", peer, "error", err)
		}
	}
	areCurrent := sync.OnceValue(func() bool {
		// The image may have come with the membership of long ago, which the log has yet to bring up to date.
		_, follows := m.readPosition()
		return follows && slices.Equal(voters, m.otherVoters())
	})
	for name, hole := range streams.Holes() {
		if hole != holes[name] || slices.ContainsFunc(voters, func(voter ids.Member) bool { return resumes[voter][name] == 0 }) || !areCurrent() {
			continue
		}
		through := hole.Last
		for _, denied := range resumes {
			through = min(through, cmp.Or(denied[name], through))
		}
		m.complaints.Log(m.logger, "no member has some events any more, so they count as trimmed", "stream", name, "from", hole.After+1, "to", through)
		streams.GiveUp(name, through)
	}
	_ = streams.Sync() // a failure stops the node
}

func (m *Module) fetchEvents(peer io.ReadWriter, holes map[string]streamstore.Hole, resumes map[string]uint64) error {
	var encoder wire.Encoder
	frames, begun := wire.NewReader(peer), time.Now()
	for name, hole := range m.config.Streams.Store.Holes() {
		for more := true; more && hole.After < hole.Last && time.Since(begun) < streamsTurn; {
			if _, err := peer.Write(encoder.Subscribe(wire.Subscribe{Stream: name, After: hole.After})); err != nil {
				return err
			}
			frame, err := frames.Next(wire.FrameBytes(wire.MaxMessageBytes + stream.ChunkBytes))
			switch {
			case err != nil:
				return err
			case frame.Kind == schema.BodyEvents:
				if hole.After, err = m.fill(name, hole.After, frame); err != nil {
					return err
				}
			case frame.Kind != schema.BodyPlace:
				return frame.Unexpected()
			default:
				if more = false; frame.Place().After > hole.After && hole == holes[name] {
					resumes[name] = frame.Place().After
				}
			}
		}
	}
	return nil
}

func (m *Module) fill(name string, after uint64, frame wire.Frame) (uint64, error) {
	chunks, last, err := frame.Events(after)
	if err != nil || last == after {
		return math.MaxUint64, err
	}
	if err := m.config.Streams.Store.Fill(name, chunks); err != nil {
		return 0, fmt.Errorf("%w: %w", wire.ErrMalformed, err)
	}
	return last, nil
}

// serveEvents answers each of a peer's Subscribe frames with one frame.
func (m *Module) serveEvents(peer io.ReadWriter) error {
	var encoder wire.Encoder
	var chunks []byte
	for frames := wire.NewReader(peer); ; {
		frame, err := frames.Next(wire.ControlBytes)
		if err != nil {
			return err
		} else if frame.Kind != schema.BodySubscribe {
			return frame.Unexpected()
		}
		request, err := frame.Subscribe()
		if err != nil {
			return err
		}
		var place wire.Place
		if chunks, place, err = m.config.Streams.Store.Read(request.Stream, request.After, chunks[:0]); err != nil {
			return err
		}
		answer := encoder.Place(place)
		if len(chunks) > 0 {
			answer = encoder.Events(chunks)
		}
		if _, err := peer.Write(answer); err != nil {
			return err
		}
	}
}
