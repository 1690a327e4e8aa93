package batch

import "cmp"

// WithDefaults fills in the limits that are zero.
func (l Limits) WithDefaults() Limits {
	return Limits{
		MaxMessageBytes:  cmp.Or(l.MaxMessageBytes, 1<<20),
		MaxSessions:      cmp.Or(l.MaxSessions, 10_000),
		MaxTimers:        cmp.Or(l.MaxTimers, 10_000_000),
		OutboxSoftBytes:  cmp.Or(l.OutboxSoftBytes, 8<<20),
		OutboxHardBytes:  cmp.Or(l.OutboxHardBytes, 256<<20),
		OutboxTotalBytes: cmp.Or(l.OutboxTotalBytes, 1<<30),
		MaxStreams:       cmp.Or(l.MaxStreams, 100_000),
	}
}
