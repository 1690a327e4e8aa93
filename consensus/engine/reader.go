package engine

import (
	"errors"
	"fmt"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
	"github.com/lockstep-rsm/lockstep/log"
)

// Reader gives the agent committed entries as they were proposed, without dragonboat's wrapping.
type Reader struct {
	log    *log.Log
	reader *log.Reader
}

// NewReader returns a Reader for one goroutine.
func NewReader(l *log.Log) *Reader { return &Reader{log: l, reader: l.NewReader()} }

// CommitPosition is the last entry that may be read.
func (r *Reader) CommitPosition() lockstep.Position {
	if safeguard.Removed(safeguard.CommitBound) {
		_, last := r.log.Range()
		return last
	}
	return r.log.CommitPosition()
}

// Committed is signalled when the commit position has grown.
func (r *Reader) Committed() <-chan struct{} { return r.log.Committed() }

// Read returns an entry that is valid until the next Read, or false if a snapshot has replaced it.
func (r *Reader) Read(position lockstep.Position) (control.Entry, bool, error) {
	e, err := r.reader.Read(position)
	switch {
	case errors.Is(err, log.ErrGone):
		return control.Entry{}, false, nil
	case err != nil:
		return control.Entry{}, false, err
	}
	entry, err := unwrap(e)
	return entry, err == nil, err
}

// ReadEntry returns any entry that a log holds, committed or not.
func ReadEntry(l *log.Log, position lockstep.Position) (control.Entry, error) {
	entries, err := l.Entries(position, position+1, 0)
	if err != nil {
		return control.Entry{}, err
	}
	return unwrap(entries[0])
}

// LastProposal is the last entry up to a position that is not Raft's own, or 0. The commit position may stop short of Raft's own.
func LastProposal(l *log.Log, through lockstep.Position) lockstep.Position {
	first, last := l.Range()
	for position := min(through, last); position >= max(first, 1); position-- {
		if entry, held := l.Header(position); held && isProposal(entry) {
			return position
		}
	}
	return 0
}

func unwrap(e log.Entry) (control.Entry, error) {
	switch {
	case !isProposal(e):
		return control.Entry{Term: e.Term}, nil
	case len(e.Data) < 2 || e.Data[0] != 0:
		// The first byte names dragonboat's encoding, and is 0 for "version 0, not compressed".
		return control.Entry{}, fmt.Errorf("log entry %d is in an encoding that this build does not know", e.Index)
	}
	return control.Entry{Term: e.Term, Data: e.Data[1:]}, nil
}

// isProposal tells our entries from Raft's own: a new leader's empty one, and changes of members.
func isProposal(e log.Entry) bool { return pb.EntryType(e.Type) == pb.EncodedEntry }
