package service

import (
	"strings"

	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// StreamStore keeps what the service publishes. Heads map streams to the numbers of their last events.
type StreamStore interface {
	// Join says that the agent goes on from an image. It returns the last entry whose events are stored.
	Join(position LogPosition, time int64, heads map[string]uint64) (stored LogPosition)
	// Reconcile is called when a replay reaches that entry. It returns the heads that are stored.
	Reconcile(heads map[string]uint64) map[string]uint64
	// Append copies all the chunks of one entry, and hides them from readers until that entry is confirmed.
	// It waits only if the disk is far behind.
	Append(chunks []stream.Output) error
	// Sync returns once all that was released is durable.
	Sync() error
}

// publisher is one stream. It has a builder only during an entry that publishes to it.
type publisher struct {
	name    string
	last    uint64
	builder *stream.Builder
}

// streamTable is replicated in its names and numbers. The rest is empty between entries.
type streamTable struct {
	byName map[string]*publisher

	touched []*publisher
	bytes   int64
	spare   []*stream.Builder
	chunks  []stream.Output
}

// maxSpareBuilders bounds the builders that are kept from one entry to the next. An entry seldom publishes to more streams.
const maxSpareBuilders = 4096

func badStreamName(name string) bool { return stream.CheckName(name) != nil }

func (r *replica) Publish(name string, msg []byte) error {
	r.mustBeApplying("Publish")
	t := &r.streams
	if int64(len(msg)) > r.limits.MaxMessageBytes { // Most events are spared the call.
		if err := r.checkSize(msg); err != nil {
			return err
		}
	}
	if t.bytes+int64(len(msg)) > r.limits.OutboxTotalBytes {
		return ErrQueueFull
	}
	p := t.find(name)
	switch {
	case p != nil:
	case badStreamName(name):
		return ErrBadStreamName
	case int64(len(t.byName)) >= r.limits.MaxStreams:
		return ErrTooManyStreams
	default:
		p = t.add(strings.Clone(name), 0)
	}
	if p.builder == nil {
		t.begin(p)
	}
	p.last++
	t.bytes += int64(len(msg))
	p.builder.Add(p.last, r.position, r.time, msg)
	return nil
}

// find first tries the few streams that the entry began with, which costs less than hashing the name.
func (t *streamTable) find(name string) *publisher {
	for _, p := range t.touched[:min(len(t.touched), 4)] {
		if p.name == name {
			return p
		}
	}
	return t.byName[name]
}

func (t *streamTable) add(name string, last uint64) *publisher {
	p := &publisher{name: name, last: last}
	t.byName[name] = p
	return p
}

func (t *streamTable) begin(p *publisher) {
	if n := len(t.spare); n > 0 {
		p.builder, t.spare = t.spare[n-1], t.spare[:n-1]
	} else {
		p.builder = new(stream.Builder)
	}
	t.touched = append(t.touched, p)
}

// finish returns the entry's chunks, which are valid until the next Publish.
func (t *streamTable) finish() []stream.Output {
	clear(t.chunks)
	t.chunks, t.bytes = t.chunks[:0], 0
	for _, p := range t.touched {
		t.chunks = p.builder.Finish(t.chunks, p.name)
		if len(t.spare) < maxSpareBuilders {
			t.spare = append(t.spare, p.builder)
		}
		p.builder = nil
	}
	t.touched = t.touched[:0]
	return t.chunks
}

func (t *streamTable) last(name string) uint64 {
	if p := t.byName[name]; p != nil {
		return p.last
	}
	return 0
}

func (t *streamTable) heads() map[string]uint64 {
	heads := make(map[string]uint64, len(t.byName))
	for name, p := range t.byName {
		heads[name] = p.last
	}
	return heads
}

// storeEvents is called at the end of every entry. Stored events are never replaced, so those that a replay publishes again
// are dropped. When the replay reaches the last stored entry, the replica takes the store's numbering. The two differ only if
// this build publishes other events than the one that filled the store, which ignore_divergence allows.
func (a *ClusteredServiceAgent) storeEvents(chunks []stream.Output) error {
	t := &a.replica.streams
	switch {
	case a.applied() == a.stored:
		stored := a.config.Streams.Reconcile(t.heads())
		t.byName = make(map[string]*publisher, len(stored))
		for name, last := range stored {
			t.add(name, last)
		}
	case a.applied() > a.stored && len(chunks) > 0:
		return a.config.Streams.Append(chunks)
	}
	return nil
}
