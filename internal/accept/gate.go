package accept

import (
	"errors"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DefaultLimit is the number of strangers that a port holds, unless it is told otherwise.
	DefaultLimit = 512
	// Timeout is the time that a stranger has to say who it is.
	Timeout = 5 * time.Second
	// maxBytes is what it may send until then: a handshake with a long chain, a token and a request.
	maxBytes = 64 << 10

	// A full gate drops a stranger that has kept it waiting for this long in all. An honest one sends
	// its first bytes at once. One whose handshake the node has answered has cost work, and needs a round trip.
	unansweredGrace = 10 * time.Millisecond
	answeredGrace   = time.Second
)

var errTooManyBytes = errors.New("too many bytes came before authentication")

// Gate bounds a port's strangers: the connections that have not yet said who they are.
//
// Always refusing the newcomer would let idle strangers lock everybody out. Always dropping the oldest
// would let nobody in an honest crowd finish. So a newcomer takes the place of one that is too slow, or else
// of one from a source that holds far more places than its own, and otherwise is refused.
type Gate struct {
	limit     int
	limitOnce sync.Once
	// busy is sent, unencrypted, to a connection that is refused or evicted before it has had any other answer.
	busy  []byte
	epoch time.Time
	// turns bounds the handshakes that compute at once, so that a crowd leaves CPU for Raft and sessions.
	turns chan struct{}

	mu sync.Mutex
	// strangers is in order of arrival.
	strangers []*Stranger
	sources   map[netip.Prefix]int
}

// NewGate returns a gate of DefaultLimit if the limit is 0.
func NewGate(limit int, busy []byte) *Gate {
	if limit == 0 {
		limit = DefaultLimit
	}
	return &Gate{
		limit: limit, busy: busy, epoch: time.Now().Add(-Timeout),
		turns: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1)), sources: map[netip.Prefix]int{},
	}
}

// Enter returns nil if it has refused and closed the connection. Otherwise the caller must call Leave.
func (g *Gate) Enter(conn net.Conn) *Stranger {
	s := &Stranger{Conn: conn, gate: g, source: sourceOf(conn.RemoteAddr())}
	g.limitOnce.Do(func() {
		// Strangers must fill the gate, which can drop them, before they use up the process's descriptors.
		if _, descriptors, known := descriptor(unwrap(conn)); known {
			g.limit = int(min(int64(g.limit), max(descriptors/8, 1)))
		}
	})
	_ = conn.SetDeadline(time.Now().Add(Timeout)) // if it is closed, its first read says so
	evicted := g.admit(s)
	if evicted == s {
		// Many of those inside may only be waiting for this goroutine's core.
		runtime.Gosched()
		evicted = g.admit(s)
	}
	if evicted != nil {
		// Nothing has been written to it, so this write does not block.
		if evicted.answered.CompareAndSwap(false, true) {
			_, _ = evicted.Conn.Write(g.busy)
		}
		_ = evicted.Close()
	}
	if evicted == s {
		return nil
	}
	s.Displaced = evicted != nil
	return s
}

// admit returns the connection that must be closed, if any: one that was evicted, or s itself if it is refused.
func (g *Gate) admit(s *Stranger) (evicted *Stranger) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.strangers) >= g.limit {
		evicted = g.mostOverdue()
		if evicted == nil {
			evicted = g.newestOfBusiestSource(s.source)
		}
		if evicted == nil {
			return s
		}
		g.remove(evicted)
	}
	g.strangers = append(g.strangers, s)
	g.sources[s.source]++
	return evicted
}

// mostOverdue returns the connection that is furthest past its grace time, or nil if none is past it.
func (g *Gate) mostOverdue() (slowest *Stranger) {
	now, most := time.Since(g.epoch), time.Duration(0)
	for _, s := range g.strangers {
		grace := unansweredGrace
		if s.answered.Load() {
			grace = answeredGrace
		}
		if from := time.Duration(s.waitingFrom.Load()); from != 0 && now-from-grace > most {
			slowest, most = s, now-from-grace
		}
	}
	return slowest
}

// newestOfBusiestSource returns a connection of a source that holds over twice as many places as the newcomer's, or nil.
// It picks the newest, so that when many honest clients share an address, the oldest still finish.
func (g *Gate) newestOfBusiestSource(newcomer netip.Prefix) *Stranger {
	busiest, most := newcomer, 2*g.sources[newcomer]+1
	for source, count := range g.sources {
		if count > most {
			busiest, most = source, count
		}
	}
	if busiest != newcomer {
		for _, s := range slices.Backward(g.strangers) {
			if s.source == busiest {
				return s
			}
		}
	}
	return nil
}

func (g *Gate) remove(s *Stranger) bool {
	i := slices.Index(g.strangers, s)
	if i >= 0 {
		g.strangers = slices.Delete(g.strangers, i, i+1)
		g.sources[s.source]--
		if g.sources[s.source] == 0 {
			delete(g.sources, s.source)
		}
	}
	return i >= 0
}

// sourceOf is an IPv4 address, or the /64 that one IPv6 host commonly has to itself.
func sourceOf(address net.Addr) (source netip.Prefix) {
	if tcp, ok := address.(*net.TCPAddr); ok {
		ip := tcp.AddrPort().Addr().Unmap()
		source, _ = ip.Prefix(min(ip.BitLen(), 64))
	}
	return source
}

// Stranger is a connection within a gate. It is for one goroutine until Leave, and after that it is just
// the connection.
type Stranger struct {
	net.Conn
	// Displaced is set if another was dropped to make room for it.
	Displaced bool

	gate     *Gate
	source   netip.Prefix
	answered atomic.Bool
	// waitingFrom is set during a read, to the time since the epoch less what earlier reads waited. Time
	// that the node itself takes is not held against a stranger.
	waitingFrom atomic.Int64

	waited                 time.Duration
	read                   int
	left, metered, hasTurn bool
}

func (s *Stranger) Read(p []byte) (int, error) {
	if s.left {
		return s.Conn.Read(p)
	}
	s.endTurn()
	if s.read >= maxBytes {
		return 0, errTooManyBytes
	}
	from := time.Since(s.gate.epoch) - s.waited
	s.waitingFrom.Store(int64(from))
	n, err := s.Conn.Read(p)
	s.waitingFrom.Store(0)
	s.waited, s.read = time.Since(s.gate.epoch)-from, s.read+n
	if s.metered && err == nil {
		s.gate.turns <- struct{}{}
		s.hasTurn = true
	}
	return n, err
}

func (s *Stranger) Write(p []byte) (int, error) {
	if !s.left {
		s.endTurn()
		s.answered.Store(true)
	}
	return s.Conn.Write(p)
}

// Compute calls a handshake, which waits for its turn at the CPU after each read. It holds no turn while
// it waits for the other end.
func (s *Stranger) Compute(handshake func()) {
	s.metered = true
	handshake()
	s.metered = false
	s.endTurn()
}

func (s *Stranger) endTurn() {
	if s.hasTurn {
		s.hasTurn = false
		<-s.gate.turns
	}
}

// Leave gives up the stranger's place and lifts its deadline. It fails if the gate has dropped it, and
// does nothing if it is called again.
func (s *Stranger) Leave() error {
	if s.left {
		return nil
	}
	s.left = true
	s.gate.mu.Lock()
	inside := s.gate.remove(s)
	s.gate.mu.Unlock()
	if !inside {
		return net.ErrClosed
	}
	return s.SetDeadline(time.Time{})
}
