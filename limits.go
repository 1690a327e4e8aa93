package lockstep

// Limits bound the replicated state. In a config, zero stands for the default.
//
// They take effect through the log, so that every replica and every replay applies the same ones. Each leader writes its
// own at the start of its term. The live configuration may set any of them, and then overrides the leader's.
type Limits struct {
	// MaxMessageBytes bounds a message, and a reply. The default is 1 MiB, and the most is 16 MiB.
	MaxMessageBytes int64 `yaml:"max_message_bytes,omitempty"`
	// MaxSessions bounds the sessions. The default is 10,000.
	MaxSessions int64 `yaml:"max_sessions,omitempty"`
	// MaxTimers bounds the pending timers. The default is 10 million.
	MaxTimers int64 `yaml:"max_timers,omitempty"`
	// OutboxSoftBytes is the size of a session's unacked replies above which its messages wait. The default is 8 MiB.
	OutboxSoftBytes int64 `yaml:"outbox_soft_bytes,omitempty"`
	// OutboxHardBytes is the size at which the session is closed. The default is 256 MiB, and the most is 1 GiB.
	OutboxHardBytes int64 `yaml:"outbox_hard_bytes,omitempty"`
	// OutboxTotalBytes bounds all outboxes together. Past it, the session with the fullest is closed, and its
	// replies are dropped. The default is 1 GiB.
	OutboxTotalBytes int64 `yaml:"outbox_total_bytes,omitempty"`
	// MaxStreams bounds the streams that have ever been published to. The default is 100,000.
	MaxStreams int64 `yaml:"max_streams,omitempty"`
}
