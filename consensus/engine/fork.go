package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/consensus/doubt"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Histories fork if a leader is elected without committed entries: on an operator's word, or after more harm than
// can be seen. Raft would splice the two. Instead the member that has the branch which was given up stops for good.

var errForked = errors.New("the histories of the two have forked")

// history is the engine's doubt.History. The roll stores it now and then; the log has the rest.
type history struct {
	mu    sync.Mutex
	known doubt.History
}

func (h *history) get() doubt.History {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.known
}

// points leaves out the unused places.
func (h *history) points() []doubt.Point {
	known := h.get()
	return slices.DeleteFunc(known[:], func(p doubt.Point) bool { return p.Term == 0 })
}

func (h *history) add(points ...doubt.Point) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range points {
		h.known.Add(p)
	}
}

func (h *history) follow(committed []pb.Entry) {
	for i := range committed {
		if e := &committed[i]; i == 0 || e.Term != committed[i-1].Term {
			h.add(doubt.Point{Term: ids.Term(e.Term), Position: ids.Position(e.Index)})
		}
	}
}

// lastCommitted is zero if the log no longer holds that entry.
func (e *Engine) lastCommitted() doubt.Point {
	position, marker := e.config.Log.CommitPosition(), e.config.Log.Marker()
	if position <= marker.Index {
		// A restored log has another cluster's terms up to here.
		return doubt.Point{Term: marker.Term, Position: marker.Index}
	}
	entry, _ := e.config.Log.Header(position)
	return doubt.Point{Term: entry.Term, Position: entry.Index}
}

// IsOverruled reports whether this history has another entry at a position than one of that term.
func (e *Engine) IsOverruled(term ids.Term, position ids.Position) bool {
	_, overruled := new(e.history.get()).Overrules(doubt.Point{Term: term, Position: position})
	return overruled
}

// compareHistories reports whether two members that have exchanged cards share one.
func (e *Engine) compareHistories(peer ids.Member, mine, theirs *card) bool {
	if by, overruled := theirs.History.Overrules(mine.Committed); overruled {
		e.roll.barFork(fmt.Sprintf("it has entries of term %d up to position %d, and member %d has term %d from position %d on",
			mine.Committed.Term, mine.Committed.Position, peer, by.Term, by.Position))
		return false
	}
	if _, overruled := mine.History.Overrules(theirs.Committed); overruled {
		return false
	}
	e.history.add(theirs.History[:]...)
	return true
}

// contradicts finds out a leader that lacks one of this member's committed entries. If the last that both have is the
// same, so are all before it.
func (e *Engine) contradicts(m *pb.Message) bool {
	log := e.config.Log
	commit, theirs := uint64(log.CommitPosition()), pb.Entry{Index: m.LogIndex, Term: m.LogTerm}
	if m.LogIndex > commit || m.Term < max(e.contact.highestTerm.Load(), uint64(log.State().Term)) {
		return false
	}
	if overlap := min(commit-m.LogIndex, uint64(len(m.Entries))); overlap > 0 {
		theirs = m.Entries[overlap-1]
	}
	mine, held := log.Header(ids.Position(theirs.Index))
	if !held || uint64(mine.Term) == theirs.Term || mine.Index <= log.Marker().Index {
		return false
	}
	e.roll.barFork(fmt.Sprintf("its entry %d is of term %d, and that of the leader, member %d, is of term %d",
		mine.Index, mine.Term, ids.Replica(m.From).Member(), theirs.Term))
	return true
}

func (r *roll) barFork(proof string) {
	r.engine.transport.Cut()
	_ = r.change(func(record *rollRecord) { record.Forked = proof }) // it has failed the engine
	r.engine.fail(r.forked(proof))
}

func (r *roll) forked(proof string) error {
	return disk.Lostf("the history in %s has forked from the cluster's, which went on without some committed entries: %s. "+
		`Those entries are only here; "lockstep log dump" shows them`, r.dir(), proof)
}
