package service

import (
	"errors"
	"iter"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// Cluster is the service's view of the world. It gives the same answers on every replica. Use it only
// within hooks. OnStart, OnTakeSnapshot, OnQuery and OnTerminate run on one node at a time, and may
// only read: they must not schedule, cancel, draw a random number, offer, publish or close. Nor may OnConfigCheck.
type Cluster interface {
	// Position is that of the running hook.
	Position() Position
	// Time is cluster time when the leader made the present entry, in UTC. It follows a majority's clocks, and never goes back.
	Time() time.Time
	// AppVersion is the application version whose rules are in force. It is 0 in an OnStart with no snapshot.
	AppVersion() uint32
	// Session returns an open session, or nil.
	Session(id SessionID) *ClientSession
	// Sessions yields the open sessions in id order.
	Sessions() iter.Seq[*ClientSession]
	// ScheduleTimer sets a timer, in place of any of the same Kind and ID. Timers fire in the order of
	// their deadlines, then of their scheduling, and never within the entry that scheduled them.
	// The only error is ErrTooManyTimers.
	ScheduleTimer(t Timer) error
	// CancelTimer reports whether there was such a timer. It will not fire.
	CancelTimer(kind uint32, id uint64) bool
	// Publish appends a copy of a message to a stream, which its first event creates. The errors are
	// ErrTooLarge, ErrBadStreamName, ErrTooManyStreams and ErrQueueFull.
	Publish(stream string, msg []byte) error
	// Offer queues a copy of a message for OnSelfMessage, which gets it once, in order, in the next entry.
	// The errors are ErrTooLarge and ErrQueueFull.
	Offer(msg []byte) error
	// Rand is a random source that is seeded through the log and kept in snapshots. It is not secret.
	Rand() *rand.Rand
	// Config returns a value of the live configuration. In OnConfigCheck it is as before the change.
	Config(name string) (ConfigValue, bool)
	// ConfigValues yields the values whose names start with a prefix, in the order of the names.
	ConfigValues(prefix string) iter.Seq[ConfigValue]
	// Limits are those in force. They are zero in OnStart without a snapshot. A session that began under a higher
	// MaxMessageBytes may still send, and be offered, messages of that size.
	Limits() Limits

	// Logger writes to the node's Config.Logger, with the position and cluster time, and never waits for it. A line from a
	// hook that every replica runs is written by one node only, and not again in a replay. So nothing else may depend on
	// its Enabled, and a logged value's LogValue, String or Error must change nothing. It may be kept, for use in hooks.
	Logger() *slog.Logger
	// Counter declares a metric for the node's /metrics. Only OnStart may declare, and a bad declaration panics. Names
	// are letters, digits and underscores, and may not start with lockstep_, go_, process_ or promhttp_.
	Counter(name, help string, labels ...string) Counter
	// Gauge declares a metric, as Counter does.
	Gauge(name, help string, labels ...string) Gauge
	// Histogram declares a metric, as Counter does. The bounds are its buckets' upper ones, rising.
	Histogram(name, help string, bounds []float64, labels ...string) Histogram
}

// A call that returns one of these errors does so on every replica, and has changed nothing.
var (
	// ErrTooManyTimers means that the cluster holds as many timers as its limits allow.
	ErrTooManyTimers = errors.New("too many timers")
	// ErrTooLarge means that a message is above the cluster's limit.
	ErrTooLarge = errors.New("the message is too large")
	// ErrQueueFull means that the service's messages to itself have reached the hard limit of an outbox, or
	// that the events of this one entry have reached the limit of all outboxes together.
	ErrQueueFull = errors.New("too many messages are waiting")
	// ErrTooManyStreams means that the cluster has as many streams as its limits allow.
	ErrTooManyStreams = errors.New("too many streams")
	// ErrBadStreamName means that a name is not 1 to 512 bytes of UTF-8 without control characters.
	ErrBadStreamName = stream.ErrBadName
)

func (r *replica) Position() Position { return r.position }

func (r *replica) Time() time.Time { return fromNanos(r.time) }

func (r *replica) Session(id SessionID) *ClientSession {
	if s := r.sessions.byID[id]; s != nil && s.phase == phaseOpen {
		return s
	}
	return nil
}

func (r *replica) Sessions() iter.Seq[*ClientSession] {
	return func(yield func(*ClientSession) bool) {
		for _, s := range r.sessions.ordered {
			if s.phase == phaseOpen && !yield(s) {
				return
			}
		}
	}
}

func (r *replica) ScheduleTimer(t Timer) error {
	r.mustBeApplying("ScheduleTimer")
	key := timerKey{Kind: t.Kind, ID: t.ID}
	if int64(r.timers.count) >= r.limits.MaxTimers && !r.timers.has(key) {
		return ErrTooManyTimers
	}
	// Sub saturates where UnixNano would wrap, so a deadline past the year 2262 stays in the future.
	deadline := int64(t.Deadline.Sub(time.Unix(0, 0)))
	r.timers.schedule(key, deadline)
	r.digest = r.digest.with(tagSchedule, uint64(t.Kind), t.ID, uint64(deadline))
	return nil
}

func (r *replica) CancelTimer(kind uint32, id uint64) bool {
	r.mustBeApplying("CancelTimer")
	cancelled := r.timers.cancel(timerKey{Kind: kind, ID: id})
	if cancelled {
		r.cancelledTimers += digest(tagCancel).with(uint64(kind), id)
	}
	return cancelled
}

func (r *replica) Rand() *rand.Rand { return r.rand }

// guardedSource is the source behind Rand. It panics in a hook that runs on only one replica, and counts each draw in the digest.
type guardedSource struct{ r *replica }

func (g guardedSource) Uint64() uint64 {
	g.r.mustBeApplying("Rand")
	g.r.digest = g.r.digest.with(tagRandom)
	return g.r.random.Uint64()
}

func fromNanos(n int64) time.Time { return time.Unix(0, n).UTC() }
