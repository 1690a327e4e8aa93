package engine

import (
	"math"
	"slices"
	"sync"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
)

// Dragonboat has no flow control. It sends a follower more with every proposal and heartbeat, whatever is still on its way,
// and while it looks for the end of the follower's log it sends the same entries with each heartbeat. On a slow link that
// buries the heartbeats, and little of it is of use. So the engine lets Raft's entries through only in order, once, and
// within a window. What it withholds, it sends from the log as acks make room. Raft takes those acks like any others.
//
// A follower that has acked all that is committed is never held to its window. The commits may be waiting for it, and the
// leader's pipeline bounds what is uncommitted.

const (
	minWindow, firstWindow, maxWindow = 32 << 10, 256 << 10, 32 << 20
	// piecesPerWindow keeps the link busy while the follower stores a piece.
	piecesPerWindow = 4
	// entryOverhead is about what an entry costs on the wire, beyond its command.
	entryOverhead = 160
)

// flow is what a leader has sent one follower in a term.
type flow struct {
	term uint64
	// streaming is set from an ack until a rejection. The follower's log then matches through acked, and the entries
	// after that, through sent, are on their way.
	streaming   bool
	acked, sent uint64
	// While not streaming, a message keeps its entries only if they follow an index below probed, which it then lowers.
	probed uint64
	// behind says that there is more to send, so an ack must bring a step of Raft.
	behind bool
	// checkedAt is when the follower was last asked whether it has all that was sent.
	checkedAt time.Time

	// flights[head:] are the messages on their way, which have flightBytes.
	flights     []flight
	head        int
	flightBytes int
	window      int
	// roundTrip is what an ack takes with next to nothing ahead of it.
	roundTrip time.Duration
}

type flight struct {
	last uint64
	// queued is the bytes that were on their way, with this message's own.
	bytes, queued int
	sentAt        time.Time
}

func newFlow(term uint64) *flow {
	return &flow{term: term, probed: math.MaxUint64, window: firstWindow}
}

// restart gives up all that is on its way, since the follower's log ends before an index. Raft's next messages find out where.
func (f *flow) restart(before uint64) {
	*f = flow{term: f.term, probed: before, flights: f.flights[:0], window: min(f.window, firstWindow), roundTrip: f.roundTrip}
}

func (f *flow) pieceBytes() int { return min(f.window/piecesPerWindow, iterateBytes) }

// admit reports whether one of Raft's messages may leave. It may take entries off the end.
func (f *flow) admit(m *pb.Message, now time.Time) bool {
	if !f.streaming {
		keep := 0
		if m.LogIndex < f.probed && len(m.Entries) > 0 {
			f.probed, keep = m.LogIndex, entriesWithin(m.Entries, f.window)
		}
		f.behind = keep < len(m.Entries)
		m.Entries = m.Entries[:keep]
		return true
	}
	bytes := sizeOf(m.Entries)
	if m.LogIndex != f.sent || (bytes > 0 && f.acked < m.Commit && f.flightBytes+bytes > f.window) {
		return false
	}
	f.depart(len(m.Entries), bytes, now)
	f.behind = f.sent < m.Commit
	return true
}

func (f *flow) depart(entries, bytes int, now time.Time) {
	if entries > 0 {
		f.sent, f.flightBytes = f.sent+uint64(entries), f.flightBytes+bytes
		f.flights = append(f.flights, flight{last: f.sent, bytes: bytes, queued: f.flightBytes, sentAt: now})
	}
}

// ack reports whether the follower has got further.
func (f *flow) ack(index uint64, now time.Time, electionTimeout time.Duration) bool {
	if f.streaming && index <= f.acked {
		return false
	}
	f.streaming, f.acked, f.sent = true, index, max(f.sent, index)
	for ; f.head < len(f.flights) && f.flights[f.head].last <= index; f.head++ {
		f.flightBytes -= f.flights[f.head].bytes
		f.resize(f.flights[f.head], now, electionTimeout)
	}
	if f.head > len(f.flights)/2 {
		f.flights, f.head = slices.Delete(f.flights, 0, f.head), 0
	}
	return true
}

// resize fits the window to what the follower takes in two round trips and a quarter of an election timeout. A message
// that was in time proves only that the window may be that large, since there may have been little to send.
func (f *flow) resize(arrived flight, now time.Time, electionTimeout time.Duration) {
	took := max(now.Sub(arrived.sentAt), time.Microsecond)
	if arrived.queued <= minWindow || (f.window == minWindow && arrived.queued == arrived.bytes) {
		f.roundTrip = min(took, electionTimeout)
	}
	allowed := 2*f.roundTrip + electionTimeout/4
	fits := int(min(max(float64(arrived.queued)*float64(allowed)/float64(took), minWindow), maxWindow))
	if took > allowed || fits > f.window {
		f.window = fits
	}
}

func sizeOf(entries []pb.Entry) (bytes int) {
	for i := range entries {
		bytes += len(entries[i].Cmd) + entryOverhead
	}
	return bytes
}

// entriesWithin is at least 1.
func entriesWithin(entries []pb.Entry, bytes int) int {
	for i := range entries {
		bytes -= sizeOf(entries[i : i+1])
		if bytes < 0 {
			return max(i, 1)
		}
	}
	return len(entries)
}

// flows has a leader's flow to each follower. Only Raft's step goroutine sends, so a follower's messages stay in order.
type flows struct {
	db              *logDB
	electionTimeout time.Duration

	mu sync.Mutex
	to map[uint64]*flow
}

// of is for a caller that holds mu.
func (s *flows) of(m *pb.Message) *flow {
	f := s.to[m.To]
	if f == nil || f.term != m.Term {
		f = newFlow(m.Term)
		s.to[m.To] = f
	}
	return f
}

// admit takes each Replicate of Raft's. If it refuses one, substitute must have that once the step is stored.
func (s *flows) admit(m *pb.Message) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.of(m).admit(m, time.Now())
}

// restart says that the follower to which a message goes can use no entries but those right after an index, or earlier ones.
func (s *flows) restart(m *pb.Message, index uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.of(m).restart(index + 1)
}

// substitute turns a message that was refused into the one that is due, and reports whether there is one.
func (s *flows) substitute(m *pb.Message) bool {
	// While the stored term is the message's, the log is that leader's. Only this goroutine changes either.
	if uint64(s.db.log.State().Term) != m.Term {
		return false
	}
	_, end := s.db.log.Range()
	after, budget, due := s.plan(m, uint64(end))
	if !due {
		return false
	}
	previous, held := s.db.log.Header(lockstep.Position(after))
	if !held || after < s.db.compacted.Load() {
		s.restart(m, after)
		return false
	}
	m.LogIndex, m.LogTerm, m.Entries = after, uint64(previous.Term), nil
	if budget > 0 {
		// The read is outside the lock, which the connections' readers need. It halts the engine if it fails.
		m.Entries, _, _ = s.db.IterateEntries(nil, 0, shard, m.From, after+1, uint64(end)+1, uint64(budget))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.of(m)
	if !f.streaming || f.sent != after {
		return false
	}
	f.depart(len(m.Entries), sizeOf(m.Entries), time.Now())
	f.behind = f.sent < uint64(end)
	return true
}

// plan says after which entry to go on, and with how many bytes. With a full window, an empty message is due once a
// heartbeat. The follower rejects that if anything before it was lost.
func (s *flows) plan(m *pb.Message, end uint64) (after uint64, budget int, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f, now := s.of(m), time.Now()
	f.behind = f.sent < end
	switch {
	case !f.streaming:
		return 0, 0, false
	case !f.behind:
	case f.acked >= m.Commit:
		budget = iterateBytes
	case f.flightBytes < f.window:
		budget = f.pieceBytes()
	case now.Sub(f.checkedAt) < s.electionTimeout*heartbeatTicks/electionTicks:
		return 0, 0, false
	default:
		f.checkedAt = now
	}
	return f.sent, budget, true
}

// wantsMore takes a follower's answer to a Replicate, and reports whether there is now more to send it. Raft would wait
// for the next proposal or heartbeat.
func (s *flows) wantsMore(answer *pb.Message) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.to[answer.From]
	switch {
	case f == nil || f.term != answer.Term:
	case !answer.Reject:
		return f.ack(answer.LogIndex, time.Now(), s.electionTimeout) && f.behind
	case f.streaming:
		f.restart(answer.LogIndex)
	}
	return false
}
