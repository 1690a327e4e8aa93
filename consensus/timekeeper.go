package consensus

import (
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/clock"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// readingInterval is how often a member reads its own wall clock, and each other member's.
const readingInterval = 250 * time.Millisecond

// timekeeper is the shell around a clock.Clock: it reads the clocks, here and on the other members.
type timekeeper struct {
	member ids.Member
	roster *members.Roster
	logger *slog.Logger
	// wall is the user's, so it is never called under a lock.
	wall func() time.Time
	// logged gives the latest time in the log, and leads whether this member does.
	logged func() int64
	leads  func() bool
	// steered is told of each change that could let a leader make a batch.
	steered func()
	// wake has the member read its own clock now.
	wake  chan struct{}
	begun time.Time

	mu    sync.Mutex
	clock *clock.Clock
	// asleep is the machine's time in suspension. The instants include it, so that cluster time does.
	asleep time.Duration
	// hurry is closed to have every peer asked at once.
	hurry chan struct{}
}

func (m *Module) newTimekeeper() *timekeeper {
	return &timekeeper{
		member: m.member, roster: m.roster, logger: m.logger, wall: m.config.Clock,
		logged: func() int64 { return m.link.Progress().Time }, leads: func() bool { return m.view.get().leader == m.member },
		steered: func() { signal(m.view.changed) },
		wake:    make(chan struct{}, 1), begun: time.Now(), clock: clock.New(m.member), asleep: timeAsleep(), hurry: make(chan struct{}),
	}
}

// at calls do under the lock.
func (k *timekeeper) at(do func(now clock.Instant)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	do(clock.Instant(time.Since(k.begun) + k.asleep))
}

func (k *timekeeper) instant() (instant clock.Instant) {
	k.at(func(now clock.Instant) { instant = now })
	return instant
}

// now is cluster time, given the latest in the log. It is unknown until enough members' clocks have been read.
func (k *timekeeper) now(logged int64) (t int64, known bool) {
	k.at(func(now clock.Instant) {
		k.clock.Logged(now, logged)
		t, known = k.clock.Now(now)
	})
	return t, known
}

func (k *timekeeper) skew() (skew time.Duration) {
	k.at(func(clock.Instant) { skew = k.clock.Skew() })
	return skew
}

func (k *timekeeper) read() (r clock.Reading) {
	wall, asleep := k.wall().UnixNano(), timeAsleep()
	k.at(func(clock.Instant) {
		// Less than this is the time between two readings of a clock.
		if asleep > k.asleep+sweepInterval {
			k.asleep = asleep
		}
	})
	k.at(func(now clock.Instant) { r = k.clock.Reading(now, wall) })
	return r
}

func (k *timekeeper) run(ctx context.Context) {
	ticker := time.NewTicker(readingInterval)
	defer ticker.Stop()
	for skewed := false; ctx.Err() == nil; {
		k.steer()
		if skew := k.skew(); skew.Abs() > clock.Tolerance && !skewed {
			skewed = true
			k.logger.Warn("this member's clock is far from cluster time, which goes by a majority of the voters' clocks", "ahead_by", skew)
		} else if skew.Abs() < clock.Tolerance/2 && skewed {
			skewed = false
			k.logger.Info("this member's clock agrees with cluster time again")
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-k.wake:
		}
	}
}

func (k *timekeeper) steer() {
	asked := k.instant()
	own, logged, voters, leads := k.read(), k.logged(), k.roster.Voters(), k.leads()
	k.at(func(now clock.Instant) {
		k.clock.Hear(k.member, own, asked, now)
		k.clock.Logged(now, logged)
		k.clock.Steer(now, voters, leads)
	})
	if leads {
		k.steered()
	}
}

// ask sends a byte for each reading that it wants.
func (k *timekeeper) ask(ctx context.Context, member ids.Member, peer io.ReadWriter) error {
	ticker := time.NewTicker(readingInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		var hurry <-chan struct{}
		var asked clock.Instant
		var r clock.Reading
		k.at(func(now clock.Instant) { asked, hurry = now, k.hurry })
		if _, err := peer.Write([]byte{0}); err != nil {
			return err
		}
		if err := binary.Read(peer, binary.LittleEndian, &r); err != nil {
			return err
		}
		k.at(func(now clock.Instant) {
			k.clock.Hear(member, r, asked, now)
			if _, started := k.clock.Now(now); !started {
				signal(k.wake)
			}
		})
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-hurry:
		}
	}
	return ctx.Err()
}

func (k *timekeeper) answer(peer io.ReadWriter) error {
	for {
		if _, err := io.ReadFull(peer, make([]byte, 1)); err != nil {
			return err
		}
		if err := binary.Write(peer, binary.LittleEndian, k.read()); err != nil {
			return err
		}
	}
}

// accept has cluster time jump to a majority's wall time, and reports whether enough members have answered in time.
func (k *timekeeper) accept(ctx context.Context) (accepted bool) {
	var asked clock.Instant
	k.at(func(now clock.Instant) {
		close(k.hurry)
		asked, k.hurry = now, make(chan struct{})
	})
	signal(k.wake)
	return await(ctx, handoverTime, func() bool {
		k.at(func(now clock.Instant) { accepted = k.clock.Accept(now, asked) })
		return accepted
	})
}

// serveAcceptClock returns once the new time is in the log, from where the other members take it.
func (m *Module) serveAcceptClock(call *adminCall) (any, error) {
	if !m.time.accept(call.ctx) {
		return nil, declined("the clocks of a majority of the voters cannot be read")
	}
	accepted, _ := m.time.now(0)
	for call.ctx.Err() == nil {
		if err := m.asLeader(func(l *leadership) { l.sequencer.tick = true }); err != nil {
			return nil, err
		}
		if await(call.ctx, catchUpTime, func() bool { return m.link.Progress().Time >= accepted }) {
			return time.Unix(0, accepted).UTC(), nil
		}
	}
	return nil, errDeposed
}
