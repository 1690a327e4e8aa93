package service

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// One poll ends at either bound, so that commands are seen and progress is reported in good time.
const (
	pollEntries = 64
	pollBytes   = 128 << 10
)

// boundedLogAdapter hands the agent the entries of the log, never past the commit position.
type boundedLogAdapter struct {
	log   LogReader
	agent *ClusteredServiceAgent
	batch batch.Batch
}

// Poll handles a bounded number of entries, and returns how many.
func (l *boundedLogAdapter) Poll() (entries int, err error) {
	a := l.agent
	bound := min(l.log.CommitPosition(), a.terminateAt)
	for bytes := 0; a.joined && !a.diverged && a.applied() < bound && entries < pollEntries && bytes < pollBytes; entries++ {
		position := a.applied() + 1
		entry, ok, err := l.log.Read(position)
		if err != nil || !ok {
			return entries, err
		}
		b, err := l.decode(entry.Data)
		if err != nil {
			return entries, fmt.Errorf("log entry %d cannot be applied; was it written by a newer build? %w", position, err)
		}
		if b != nil && b.Term == entry.Term {
			a.replica.observation.beginBatch(b.Term)
		}
		if err := a.onEntry(position, entry.Term, b); err != nil {
			return entries, err
		}
		a.replica.observation.setReplicated(false)
		bytes += len(entry.Data)
	}
	return entries, nil
}

// decode returns nil for an entry that is not a batch: one of Raft's own, or a report in an older log.
func (l *boundedLogAdapter) decode(entry []byte) (*batch.Batch, error) {
	switch {
	case len(entry) == 0:
		return nil, nil
	case !batch.IsReport(entry):
		return &l.batch, l.batch.Decode(entry)
	}
	_, err := batch.DecodeReport(entry)
	return nil, err
}
