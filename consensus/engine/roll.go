package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

const (
	rollKey = "roll"
	// A peer that has not been met in this run is tried after ever longer pauses.
	firstIntroduction, slowestIntroduction = 10 * time.Millisecond, time.Second
	// A directory that is not confirmed says so after firstReminder, and then every reminderInterval.
	firstReminder, reminderInterval = 500 * time.Millisecond, 30 * time.Second
)

var errUnconfirmed = errors.New("a data directory is not confirmed yet")

// rollRecord is what the store keeps of the roll.
type rollRecord struct {
	Confirmed bool                        `json:"confirmed"`
	Run       uint64                      `json:"run"`
	Tags      [recentRuns]uint64          `json:"tags"`
	Peers     map[ids.Member]acquaintance `json:"peers"`
	// Barred is how this directory was found to be an older copy. The proof may not come again, so it is kept.
	Barred string `json:"barred,omitempty"`
}

// roll decides whom this member talks to, and whether it may talk at all. See card.go.
type roll struct {
	engine *Engine
	peers  []ids.Member

	// mu is held while the record is stored, so that no card says more than the disk does.
	mu     sync.Mutex
	record rollRecord
	// In this run: who has recorded this directory, who knows this run as confirmed, who is a stranger and
	// takes this member for one, and who has been warned of.
	witnesses, met, estranged, warned map[ids.Member]bool
}

// Acquaint starts the roll of a new directory. A caller that formats every founder's directory at once gives
// their ids, which confirms this one without a word to its peers. Any other gives none.
func Acquaint(s *store.Store, self ids.Member, directories map[ids.Member]ids.Directory) error {
	record := rollRecord{Confirmed: len(directories) > 0, Peers: map[ids.Member]acquaintance{}}
	for member, directory := range directories {
		if member != self {
			record.Peers[member] = acquaintance{Directory: directory, Confirmed: true}
		}
	}
	return s.Put(rollKey, record)
}

// open begins a run.
func (r *roll) open(e *Engine) error {
	c := e.config
	r.engine = e
	r.peers = slices.DeleteFunc(slices.Clone(c.Founders), func(m ids.Member) bool { return m == c.Transport.Member })
	r.witnesses, r.met, r.estranged, r.warned = map[ids.Member]bool{}, map[ids.Member]bool{}, map[ids.Member]bool{}, map[ids.Member]bool{}
	if len(r.peers) == 0 {
		return nil
	}
	if _, err := c.Store.Get(rollKey, &r.record); err != nil {
		return err
	}
	if r.record.Barred != "" {
		return r.olderCopy(r.record.Barred)
	}
	return r.update(func(record *rollRecord) {
		copy(record.Tags[1:], record.Tags[:])
		record.Run, record.Tags[0] = record.Run+1, rand.Uint64()
	})
}

func (r *roll) update(change func(*rollRecord)) error {
	record := r.record
	record.Peers = map[ids.Member]acquaintance{}
	maps.Copy(record.Peers, r.record.Peers)
	change(&record)
	if err := r.engine.config.Store.Put(rollKey, record); err != nil {
		r.engine.fail(err)
		return err
	}
	r.record = record
	return nil
}

func (r *roll) cardFor(peer ids.Member) card {
	r.mu.Lock()
	defer r.mu.Unlock()
	return card{Directory: r.engine.config.Directory, Confirmed: r.record.Confirmed, Run: r.record.Run, Tags: r.record.Tags, You: r.record.Peers[peer]}
}

// vet exchanges cards on a new connection, which may carry nothing else unless it returns nil. The end
// that was dialled speaks second, so that its card can already vouch for the other.
func (r *roll) vet(conn io.ReadWriter, peer ids.Member, dialled bool) error {
	if !slices.Contains(r.peers, peer) {
		return fmt.Errorf("%d is not a peer's id", peer)
	}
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
	ofThem, err := r.hear(peer, theirs, ofMe)
	if err != nil {
		return err
	}
	if !dialled {
		mine = r.cardFor(peer)
		err = binary.Write(conn, binary.LittleEndian, mine)
	}
	switch {
	case ofMe != genuine || ofThem != genuine:
		r.disagree(peer, ofMe, ofThem)
		return errors.New("one of the two has lost its data")
	case !mine.Confirmed || !theirs.Confirmed:
		return errUnconfirmed
	}
	return err
}

// hear judges a card and, if the two ends agree, records what is new in it.
func (r *roll) hear(peer ids.Member, theirs card, ofMe verdict) (verdict, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.record.Peers[peer]
	if ofThem := known.judge(theirs); ofThem != genuine || ofMe != genuine {
		return ofThem, nil
	}
	if theirs.You.Directory == r.engine.config.Directory {
		r.witnesses[peer] = true
		r.met[peer] = r.met[peer] || (theirs.You.Confirmed && theirs.You.Run == r.record.Run)
	}
	confirms := !r.record.Confirmed && r.isMajority(r.witnesses)
	if known.after(theirs) == known && !confirms {
		return genuine, nil
	}
	return genuine, r.update(func(record *rollRecord) {
		record.Peers[peer], record.Confirmed = known.after(theirs), record.Confirmed || confirms
	})
}

func (r *roll) isMajority(peers map[ids.Member]bool) bool { return len(peers) > len(r.peers)/2 }

// disagree believes a peer only if that is the one which this member remembers. Otherwise a directory from
// another cluster of the same name would stop every member that it met.
func (r *roll) disagree(peer ids.Member, ofMe, ofThem verdict) {
	if ofMe == olderCopy && ofThem != otherDirectory {
		r.bar(fmt.Sprintf("member %d has met it in a run that it does not remember", peer))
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
			peer, c.Transport.Member, r.dir()))
	case r.isMajority(r.estranged):
		r.engine.fail(fmt.Errorf("%s and members %v know each other by other data directories, so it comes from another cluster "+
			"of the same name; start on this member's own directory, or leave the member stopped", r.dir(), slices.Sorted(maps.Keys(r.estranged))))
	case !r.warned[peer]:
		r.warned[peer] = true
		c.Logger.Warn("a peer is refused: its data directory is not the one that it had, or is an older copy of that", "peer", peer)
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

// introduce dials a peer until that knows of this run. Raft alone would leave two followers strangers.
func (r *roll) introduce(ctx context.Context, peer ids.Member) {
	for pause := firstIntroduction; ; pause = min(2*pause, slowestIntroduction) {
		_ = r.engine.transport.Exchange(ctx, peer, func(io.ReadWriter) error { return nil })
		r.mu.Lock()
		met := r.met[peer]
		r.mu.Unlock()
		if met || !sleep(ctx, pause) {
			return
		}
	}
}

// remind says what a new directory waits for, until it is confirmed.
func (r *roll) remind(ctx context.Context) {
	for pause := firstReminder; len(r.peers) > 0 && sleep(ctx, pause); pause = reminderInterval {
		r.mu.Lock()
		confirmed, needed := r.record.Confirmed, len(r.peers)/2+1-len(r.witnesses)
		silent := slices.DeleteFunc(slices.Clone(r.peers), func(m ids.Member) bool { return r.witnesses[m] })
		r.mu.Unlock()
		if confirmed {
			return
		}
		r.engine.config.Logger.Warn("this data directory is new, and takes no part until a majority of the other members has recorded it; start them",
			"more_needed", needed, "of_members", silent)
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
