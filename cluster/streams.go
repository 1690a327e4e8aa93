package cluster

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// Streams says how one node keeps and serves what the service publishes. Members may differ in it.
type Streams struct {
	// MaxAge is how long an event is kept, by cluster time. The default is a week.
	MaxAge time.Duration `yaml:"max_age,omitempty"`
	// MaxBytes bounds all streams together. Past it, the oldest events go early. Their files take up to a quarter more,
	// and 128 MiB. The default is 64 GiB, or less if the disk has no room for that. A size that is set is kept to, whatever the room.
	MaxBytes int64 `yaml:"max_bytes,omitempty"`
	// MaxReaders bounds the node's connections for subscriptions and queries. The default is 1,000.
	MaxReaders int64 `yaml:"max_readers,omitempty"`
	// Archive, if set, is given events before this node trims them, in order and on one goroutine. If it
	// fails they stay, whatever the limits, and it is called again. So it may be given an event twice. It
	// must return when its context ends.
	Archive func(ctx context.Context, stream string, events []client.Event) error `yaml:"-" json:"-"`
}

// IsZero reports whether there is nothing to write to a config file.
func (s Streams) IsZero() bool { return s.MaxAge == 0 && s.MaxBytes == 0 && s.MaxReaders == 0 }

// withDefaults leaves MaxBytes, whose default follows the disk.
func (s Streams) withDefaults() Streams {
	s.MaxAge, s.MaxReaders = cmp.Or(s.MaxAge, 7*24*time.Hour), cmp.Or(s.MaxReaders, 1000)
	return s
}

func (s Streams) validate() error {
	return cmp.Or(
		within("streams.max_age", s.MaxAge, time.Second, 100*year),
		within("streams.max_bytes", cmp.Or(s.MaxBytes, math.MaxInt64), 1<<10, math.MaxInt64),
		within("streams.max_readers", s.MaxReaders, 1, math.MaxInt32),
	)
}
