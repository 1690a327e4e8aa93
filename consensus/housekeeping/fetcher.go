package housekeeping

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// requestBytes is about the size of a request, which has to arrive within fetchPatience.
const requestBytes = 32 << 10

// eventsCall asks for ranges of events. The member sends them in order without waiting, so only TCP limits the rate, and each
// end holds one answer at a time. The answers for a range end with its last event, or with one that has no chunks.
var eventsCall = peer.Method[eventsRequest, eventsAnswer]{Name: "events", MaxBytes: wire.FrameBytes(wire.MaxMessageBytes + stream.ChunkBytes)}

type eventsRequest struct{ Ranges []eventRange }

// eventRange is the events of a stream after After, through Last.
type eventRange struct {
	Stream      string
	After, Last uint64
}

func (r *eventsRequest) Validate() error {
	for _, wanted := range r.Ranges {
		if err := stream.CheckName(wanted.Stream); err != nil {
			return err
		}
	}
	return nil
}

type eventsAnswer struct {
	Chunks []byte
	// ResumesAfter says, if there are no chunks, after which number the member's own events go on.
	ResumesAfter uint64
}

// Fetcher fills the holes in a replica's streams from the other members. The store keeps what has arrived, so a fetch
// that breaks goes on from there, with any member.
type Fetcher struct {
	Store *streamstore.Store
	// Peers and OtherVoters are in id order.
	Peers, OtherVoters func() []lockstep.MemberID
	// ReadPosition succeeds once this member's log has all that was committed before the call.
	ReadPosition func(context.Context) (lockstep.Position, bool)
	Dial         peer.Dialer
	Logger       *slog.Logger

	turns    fetchTurns
	warnings accept.ThrottledLog
}

// Run returns when the context ends. A failure of the store is the store's to report.
func (f *Fetcher) Run(ctx context.Context) {
	f.turns = newFetchTurns()
	for dial.Pause(ctx, tidyInterval) {
		// A stream may have another hole, and what follows events that were given up may be trimmed next.
		for holes := f.Store.Holes(); len(holes) > 0 && ctx.Err() == nil; {
			f.fillHoles(ctx, holes)
			before := holes
			holes = f.Store.Holes()
			if len(holes) == 0 {
				f.turns.forgetRates()
			} else if maps.Equal(holes, before) {
				break
			}
		}
	}
}

// fillHoles fetches the events that an image has made this replica skip. It gives some up only when every
// other voter has said, of one and the same place, that it is past them and does not have them.
func (f *Fetcher) fillHoles(ctx context.Context, holes map[string]streamstore.Hole) {
	// resumes holds, for each peer, where its own events go on after the start of each hole that it has denied.
	resumes, voters, peers := map[lockstep.MemberID]map[string]uint64{}, f.OtherVoters(), f.Peers()
	f.turns.sort(peers)
	for _, member := range peers {
		missing := f.Store.Holes()
		if len(missing) == 0 {
			break
		}
		resumes[member] = map[string]uint64{}
		turn := f.turns.begin(member, peers, f.Dial)
		err := f.fetch(ctx, turn, missing, holes, resumes[member])
		turn.end(err, !maps.Equal(missing, f.Store.Holes()))
		if errors.Is(err, wire.ErrMalformed) {
			f.warnings.Log(f.Logger, "cannot use a member's events", "peer", member, "error", err)
		}
	}
	votersAreCurrent := sync.OnceValue(func() bool {
		// The image may have come with the membership of long ago, which the log has yet to bring up to date.
		_, follows := f.ReadPosition(ctx)
		return follows && slices.Equal(voters, f.OtherVoters())
	})
	for name, hole := range f.Store.Holes() {
		if hole != holes[name] || slices.ContainsFunc(voters, func(voter lockstep.MemberID) bool { return resumes[voter][name] == 0 }) || !votersAreCurrent() {
			continue
		}
		through := hole.Last
		for _, denied := range resumes {
			through = min(through, cmp.Or(denied[name], through))
		}
		f.warnings.Log(f.Logger, "no member has some events any more, so they count as trimmed", "stream", name, "from", hole.After+1, "to", through)
		f.Store.GiveUp(name, through)
	}
	_ = f.Store.Sync() // a failure stops the node
}

// fetch asks one member for all that is still missing. It notes in resumes each of the holes for whose start the member has nothing.
func (f *Fetcher) fetch(ctx context.Context, turn *fetchTurn, missing, holes map[string]streamstore.Hole, resumes map[string]uint64) error {
	call, err := eventsCall.Open(ctx, turn.connect, turn.member)
	if err != nil {
		return err
	}
	defer call.Close()
	for _, request := range requestsFor(missing) {
		if err := call.Send(request); err != nil {
			return err
		}
		for _, wanted := range request.Ranges {
			resumesAfter, err := f.receive(wanted, call.Receive)
			if err != nil {
				return err
			}
			if resumesAfter > wanted.After && missing[wanted.Stream] == holes[wanted.Stream] {
				resumes[wanted.Stream] = resumesAfter
			}
		}
	}
	return nil
}

func requestsFor(holes map[string]streamstore.Hole) (requests []eventsRequest) {
	const numbersBytes = 16
	size := requestBytes
	for _, name := range slices.Sorted(maps.Keys(holes)) {
		if size >= requestBytes {
			requests, size = append(requests, eventsRequest{}), 0
		}
		request := &requests[len(requests)-1]
		request.Ranges = append(request.Ranges, eventRange{Stream: name, After: holes[name].After, Last: holes[name].Last})
		size += len(name) + numbersBytes
	}
	return requests
}

// receive stores the answers for one range. If the member has nothing for its very start, it returns where that one's events go on.
func (f *Fetcher) receive(wanted eventRange, next func() (eventsAnswer, error)) (resumesAfter uint64, _ error) {
	for after := wanted.After; after < wanted.Last; {
		answer, err := next()
		switch {
		case err != nil:
			return 0, err
		case len(answer.Chunks) == 0 && after == wanted.After:
			return answer.ResumesAfter, nil
		case len(answer.Chunks) == 0:
			return 0, nil
		}
		if after, err = wire.CheckEvents(answer.Chunks, after); err != nil {
			return 0, err
		}
		if err := f.Store.Fill(wanted.Stream, answer.Chunks); err != nil {
			return 0, fmt.Errorf("%w: %w", wire.ErrMalformed, err)
		}
	}
	return 0, nil
}

// Serve has a server send this member's events to those who ask.
func (f *Fetcher) Serve(server *peer.Server) {
	eventsCall.HandleStream(server, func(_ context.Context, _ ids.Replica, request eventsRequest, send func(eventsAnswer) error) error {
		var chunks []byte
		for _, wanted := range request.Ranges {
			for after := wanted.After; after < wanted.Last; {
				read, place, err := f.Store.Read(wanted.Stream, after, chunks[:0])
				if err != nil {
					return err
				}
				if err := send(eventsAnswer{Chunks: read, ResumesAfter: place.After}); err != nil {
					return err
				}
				if len(read) == 0 {
					break
				}
				chunks, after = read, place.After
			}
		}
		return nil
	})
}
