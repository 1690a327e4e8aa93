package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/consensus/doubt"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

const rollKey = "roll"

var (
	errUnconfirmed = errors.New("a data directory is not confirmed yet")
	errOutsider    = errors.New("the peer is not a member, or not any more")
)

// rollRecord is what the store keeps of the roll.
type rollRecord struct {
	Confirmed bool                         `json:"confirmed"`
	Run       uint64                       `json:"run"`
	Tags      [recentRuns]uint64           `json:"tags"`
	Peers     map[ids.Replica]acquaintance `json:"peers"`
	// Barred is how this directory was found to be an older copy. The proof may not come again, so it is kept.
	Barred string `json:"barred,omitempty"`
	// Forked is likewise how it was found to have entries that the cluster has given up.
	Forked  string        `json:"forked,omitempty"`
	History []doubt.Point `json:"history,omitempty"`
	// KeepsNote says that the last run has kept an acksNote.
	KeepsNote bool         `json:"keeps_note,omitempty"`
	Doubt     doubt.Reason `json:"doubt,omitempty"`
	Accepted  Acceptance   `json:"accepted,omitzero"`
}

// roll decides whom this member talks to, and whether it may talk at all. See card.go.
type roll struct {
	engine *Engine
	// founders is the others, if this is one.
	founders []ids.Replica

	// mu is held while the record is stored, so that no card says more than the disk does.
	mu     sync.Mutex
	record rollRecord
	// stored is a copy of record, for those who must not wait for mu.
	stored atomic.Pointer[rollRecord]
	// In this run: which founder has recorded this directory, who knows this run as confirmed, who is a stranger and
	// takes this member for one, and who has been warned of.
	witnesses, met, estranged, warned map[ids.Replica]bool
}

// Acquaint starts the roll of a new directory. A caller that formats every founder's directory at once gives
// their ids, which confirms this one without a word to its peers. Any other gives none.
func Acquaint(s *store.Store, self ids.Member, directories map[ids.Member]ids.Directory) error {
	record := rollRecord{Confirmed: len(directories) > 0, Peers: map[ids.Replica]acquaintance{}}
	for member, directory := range directories {
		if member != self {
			record.Peers[ids.Replica(member)] = acquaintance{Directory: directory, Confirmed: true}
		}
	}
	return s.Put(rollKey, record)
}

// IsConfirmed is false for a founder's directory that has never been let take part.
func IsConfirmed(s *store.Store) (bool, error) {
	var record rollRecord
	_, err := s.Get(rollKey, &record)
	return record.Confirmed, err
}

// open refuses a directory that has been barred.
func (r *roll) open(e *Engine) error {
	c := e.config
	r.engine = e
	for _, founder := range c.Founders {
		if founder != c.Transport.Member && e.replica().IsFounder() {
			r.founders = append(r.founders, ids.Replica(founder))
		}
	}
	r.witnesses, r.met, r.estranged, r.warned = map[ids.Replica]bool{}, map[ids.Replica]bool{}, map[ids.Replica]bool{}, map[ids.Replica]bool{}
	if _, err := c.Store.Get(rollKey, &r.record); err != nil {
		return err
	}
	if r.record.Barred != "" {
		return r.olderCopy(r.record.Barred)
	}
	if r.record.Forked != "" {
		return r.forked(r.record.Forked)
	}
	e.history.add(r.record.History...)
	return nil
}

// begin counts a run.
func (r *roll) begin(inDoubt doubt.Reason) error {
	return r.change(func(record *rollRecord) {
		record.KeepsNote, record.Doubt = true, inDoubt
		copy(record.Tags[1:], record.Tags[:])
		record.Run, record.Tags[0] = record.Run+1, rand.Uint64()
		record.Confirmed = record.Confirmed || len(r.founders) == 0
	})
}

// current never waits for the disk.
func (r *roll) current() rollRecord {
	if stored := r.stored.Load(); stored != nil {
		return *stored
	}
	return rollRecord{}
}

func (r *roll) change(change func(*rollRecord)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.update(change)
}

// keepHistory stores what is new in it.
func (r *roll) keepHistory() {
	if !slices.Equal(r.engine.history.points(), r.current().History) {
		_ = r.change(func(*rollRecord) {}) // it has failed the engine
	}
}

// update is for a caller that holds mu.
func (r *roll) update(change func(*rollRecord)) error {
	record := r.record
	record.History = r.engine.history.points()
	record.Peers = map[ids.Replica]acquaintance{}
	maps.Copy(record.Peers, r.record.Peers)
	removed := r.engine.membership().Removed
	maps.DeleteFunc(record.Peers, func(peer ids.Replica, _ acquaintance) bool { return removed[peer] })
	change(&record)
	if err := r.engine.config.Store.Put(rollKey, record); err != nil {
		r.engine.fail(err)
		return err
	}
	r.record = record
	r.stored.Store(&record)
	return nil
}

func (r *roll) cardFor(peer ids.Replica) card {
	r.mu.Lock()
	defer r.mu.Unlock()
	return card{
		Directory: r.engine.config.Directory, Confirmed: r.record.Confirmed, Changed: r.engine.membership().Changed,
		Run: r.record.Run, Tags: r.record.Tags, You: r.record.Peers[peer],
		Term: r.engine.config.Log.State().Term, Committed: r.engine.lastCommitted(), History: r.engine.history.get(),
	}
}

// knowsOtherwise reports whether a replica is remembered with another directory, and so is not to be believed.
func (r *roll) knowsOtherwise(peer ids.Replica, directory ids.Directory) bool {
	known := r.cardFor(peer).You.Directory
	return known != 0 && known != directory
}

// admits listens to a replica that it has never heard of only if this member may have missed its coming: the
// other knows of later changes, and no other leader is in touch. A directory that has lost its data may take
// itself for the leader of a cluster of one, so it also listens to one that says as much.
func (r *roll) admits(peer ids.Replica, theirs card, ofMe verdict, dialled bool) bool {
	m, leader := r.engine.membership(), r.engine.leaderInTouch()
	return m.Has(peer) || (!m.Removed[peer] && theirs.Changed > m.Changed && (dialled || leader == 0 || leader == peer || ofMe != genuine))
}

// hasMissedOwnChange finds out a copy from when this member was the only voter, without which nothing can change.
func (r *roll) hasMissedOwnChange(theirs card) bool {
	e, m := r.engine, r.engine.membership()
	if !m.Votes[e.replica()] || m.Voters() > 1 || theirs.Changed <= m.Changed || theirs.You.Directory != e.config.Directory {
		return false
	}
	entry, _ := e.config.Log.Header(theirs.Changed)
	return !isChange(entry)
}

// vet exchanges cards on a new connection, which may carry nothing else unless it returns nil. The end
// that was dialled speaks second, so that its card can already vouch for the other.
func (r *roll) vet(conn io.ReadWriter, peer ids.Replica, dialled bool) error {
	mine, theirs := r.cardFor(peer), card{}
	if dialled {
		if err := binary.Write(conn, binary.LittleEndian, mine); err != nil {
			return err
		}
	}
	if err := binary.Read(conn, binary.LittleEndian, &theirs); err != nil {
		return err
	}
	ofMe := theirs.You.judge(mine)
	if r.hasMissedOwnChange(theirs) {
		r.bar(fmt.Sprintf("member %d knows of a change of members at position %d", peer.Member(), theirs.Changed))
	}
	if !r.admits(peer, theirs, ofMe, dialled) {
		return errOutsider
	}
	ofThem, err := r.hear(peer, theirs, ofMe)
	if err != nil {
		return err
	}
	if !dialled {
		mine = r.cardFor(peer)
		err = binary.Write(conn, binary.LittleEndian, mine)
	}
	_, givenUp := mine.History.Overrules(theirs.Committed)
	switch {
	case givenUp && r.engine.Accepted().Term != 0:
		// An operator has chosen this member's history, whatever the peer remembers of it.
		return errForked
	case ofMe != genuine || ofThem != genuine:
		r.disagree(peer, ofMe, ofThem)
		return errors.New("one of the two has lost its data")
	case !mine.Confirmed || !theirs.Confirmed:
		return errUnconfirmed
	case !r.engine.compareHistories(peer.Member(), &mine, &theirs):
		return errForked
	}
	r.engine.doubter.meet(peer, theirs.Term)
	return err
}

// hear judges a card and, if the two ends agree, records what is new in it.
func (r *roll) hear(peer ids.Replica, theirs card, ofMe verdict) (verdict, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.record.Peers[peer]
	if ofThem := known.judge(theirs); ofThem != genuine || ofMe != genuine {
		return ofThem, nil
	}
	if theirs.You.Directory == r.engine.config.Directory {
		if slices.Contains(r.founders, peer) {
			r.witnesses[peer] = true
		}
		r.met[peer] = r.met[peer] || (theirs.You.Confirmed && theirs.You.Run == r.record.Run)
	}
	confirms := !r.record.Confirmed && len(r.witnesses) > len(r.founders)/2
	if known.after(theirs) == known && !confirms {
		return genuine, nil
	}
	return genuine, r.update(func(record *rollRecord) {
		record.Peers[peer], record.Confirmed = known.after(theirs), record.Confirmed || confirms
	})
}

func membersOf(replicas iter.Seq[ids.Replica]) (members []ids.Member) {
	for r := range replicas {
		members = append(members, r.Member())
	}
	slices.Sort(members)
	return members
}

// disagree believes a peer only if that is the one which this member remembers. Otherwise a directory from
// another cluster of the same name would stop every member that it met.
func (r *roll) disagree(peer ids.Replica, ofMe, ofThem verdict) {
	if ofMe == olderCopy && ofThem != otherDirectory {
		r.bar(fmt.Sprintf("member %d has met it in a run that it does not remember", peer.Member()))
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.engine.config
	if ofMe != genuine {
		r.estranged[peer] = true
	}
	switch {
	case ofMe == otherDirectory && ofThem != otherDirectory:
		r.engine.fail(disk.Lostf("member %d knows member %d by another data directory than %s, which was formatted again "+
			"or comes from elsewhere, and must never vote; if the member's own directory still exists, start on that one",
			peer.Member(), c.Transport.Member, r.dir()))
	case len(r.estranged) > (len(c.Transport.Roster.Members())-1)/2:
		r.engine.fail(fmt.Errorf("%s and members %v know each other by other data directories, so it comes from another cluster "+
			"of the same name; start on this member's own directory, or replace the member", r.dir(), membersOf(maps.Keys(r.estranged))))
	case !r.warned[peer]:
		r.warned[peer] = true
		c.Logger.Warn("a peer is refused: its data directory is not the one that it had, or is an older copy of that", "peer", peer.Member())
	}
}

// bar stops this member for good.
func (r *roll) bar(proof string) {
	r.engine.transport.Cut()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.record.Barred == "" {
		_ = r.update(func(record *rollRecord) { record.Barred = proof }) // it has failed the engine
	}
	r.engine.fail(r.olderCopy(proof))
}

func (r *roll) olderCopy(proof string) error {
	return disk.Lostf("%s is an older copy or has lost the end of its log, so it has forgotten what it promised and must never vote: %s", r.dir(), proof)
}

func (r *roll) dir() string { return r.engine.config.FS.PathDir(r.engine.config.Dir) }
