package batch

import (
	"cmp"
	"math"

	"github.com/lockstep-rsm/lockstep"
)

// WithDefaults fills in the limits that are zero.
func WithDefaults(l lockstep.Limits) lockstep.Limits {
	return lockstep.Limits{
		MaxMessageBytes:  cmp.Or(l.MaxMessageBytes, 1<<20),
		MaxSessions:      cmp.Or(l.MaxSessions, 10_000),
		MaxTimers:        cmp.Or(l.MaxTimers, 10_000_000),
		OutboxSoftBytes:  cmp.Or(l.OutboxSoftBytes, 8<<20),
		OutboxHardBytes:  cmp.Or(l.OutboxHardBytes, 256<<20),
		OutboxTotalBytes: cmp.Or(l.OutboxTotalBytes, 1<<30),
		MaxStreams:       cmp.Or(l.MaxStreams, 100_000),
	}
}

// Bounds on the limits.
const (
	// MaxMessageBytes is the highest that the limit on a message or reply can be set.
	MaxMessageBytes = 16 << 20
	maxOutboxBytes  = 1 << 30
)

// Limit is one of the Limits, with the range that the others leave it.
type Limit struct {
	// Key is its name in a file.
	Key         string
	Value       *int64
	Least, Most int64
	// Why explains Least, if that follows from other limits.
	Why string
}

// AllLimits lists the limits. Each Value points into l.
func AllLimits(l *lockstep.Limits) []Limit {
	return []Limit{
		{"max_message_bytes", &l.MaxMessageBytes, 1, MaxMessageBytes, ""},
		{"max_sessions", &l.MaxSessions, 1, math.MaxInt32, ""},
		{"max_timers", &l.MaxTimers, 1, math.MaxInt32, ""},
		{"outbox_soft_bytes", &l.OutboxSoftBytes, 1 << 10, maxOutboxBytes / 2, ""},
		{"outbox_hard_bytes", &l.OutboxHardBytes, 2 * max(l.OutboxSoftBytes, l.MaxMessageBytes), maxOutboxBytes,
			"twice the larger of outbox_soft_bytes and max_message_bytes"},
		{"outbox_total_bytes", &l.OutboxTotalBytes, l.OutboxHardBytes, math.MaxInt64, "outbox_hard_bytes"},
		{"max_streams", &l.MaxStreams, 1, math.MaxInt32, ""},
	}
}
