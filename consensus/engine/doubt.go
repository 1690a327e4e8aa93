package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/consensus/doubt"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

const (
	// voteInDoubt is the Hint of a vote from a member in doubt. Dragonboat has no use for that field there.
	voteInDoubt = 1
	// catchUpPoll is how often a member in doubt asks whether it has caught up.
	catchUpPoll = 20 * time.Millisecond
	// A member in doubt that has no leader says so after firstDoubtReminder, and then every reminderInterval.
	firstDoubtReminder = 2 * time.Second
	// forgottenTerms is more than a harmed disk can have lost. A new history leaps over them, so that it overrules the old.
	forgottenTerms = 1_000_000
)

// Acceptance is an operator's word that the cluster is to go on, even if it has lost entries.
type Acceptance struct {
	// Term is the last that may have lost any. The next begins a new history, which has the entries up to Shared.
	Term   ids.Term     `json:"term"`
	Shared ids.Position `json:"shared"`
}

// doubter applies package doubt to Raft's messages.
type doubter struct {
	engine *Engine
	// inDoubt mirrors the roll's record, for the paths of Raft's messages.
	inDoubt atomic.Bool

	mu sync.Mutex
	// terms has each peer's, as of its first connection in this run.
	terms           map[ids.Replica]ids.Term
	preVotes, votes ballotBox
}

// ballotBox holds back the votes that would elect this member unsafely.
type ballotBox struct {
	doubt.Election
	held []pb.Message
}

// NoteCrash is for a log that has just been opened, and was not sealed. In a directory of version 1, which has kept no
// note, nothing else shows a crash; and by now the log has a seal.
func NoteCrash(s *store.Store) error {
	var record rollRecord
	if _, err := s.Get(rollKey, &record); err != nil || record.KeepsNote || record.Run == 0 {
		return err
	}
	record.Doubt = doubt.NoNote
	return s.Put(rollKey, record)
}

// beginRun stores any doubt before it replaces the note that has shown it.
func (e *Engine) beginRun() error {
	c := e.config
	reason, err := e.judgeFiles(e.roll.record)
	if err == nil {
		err = e.roll.begin(reason)
	}
	if err != nil {
		return err
	}
	if reason != "" && !safeguard.Removed(safeguard.Doubt) {
		e.doubter.inDoubt.Store(true)
		c.Logger.Info("this member is in doubt until it has caught up with a leader", "since", string(reason))
	}
	e.acksNote, err = createAcksNote(c.FS, c.AcksFile, doubt.Note{Boot: c.Boot, Run: e.roll.record.Run, End: c.Log.End()})
	return err
}

func (e *Engine) judgeFiles(record rollRecord) (doubt.Reason, error) {
	c := e.config
	found := doubt.Found{Boot: c.Boot, Run: record.Run, End: c.Log.End()}
	if err := findAcksNote(c.FS, c.AcksFile, &found); err != nil {
		return "", err
	}
	reason, m := found.Judge(), e.membership()
	if !record.KeepsNote && (record.Run > 0 || found.Note == nil) {
		reason = "" // see NoteCrash
	}
	if !m.Votes[e.replica()] || m.Voters() > 1 {
		return cmp.Or(record.Doubt, reason), nil
	}
	// The only voter has nobody to ask, so it refuses only a loss that is certain.
	if reason == doubt.Short {
		_, segment := c.Log.Files()
		return "", disk.Lostf("%s ends before the last write that this member acknowledged; the file is damaged, cut short or an older copy", segment)
	}
	return "", nil
}

func (d *doubter) meet(peer ids.Replica, term ids.Term) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.terms == nil {
		d.terms = map[ids.Replica]ids.Term{}
	}
	if _, met := d.terms[peer]; !met {
		d.terms[peer] = term
	}
}

func (d *doubter) box(kind pb.MessageType) *ballotBox {
	if kind == pb.RequestPreVote || kind == pb.RequestPreVoteResp {
		return &d.preVotes
	}
	return &d.votes
}

// sending marks this member's votes.
func (d *doubter) sending(m *pb.Message) {
	switch m.Type {
	case pb.RequestPreVoteResp, pb.RequestVoteResp:
		if d.inDoubt.Load() {
			m.Hint = voteInDoubt
		}
	case pb.RequestPreVote:
		// Every round of these is for the same term.
		d.mu.Lock()
		defer d.mu.Unlock()
		d.preVotes.Forget(ids.Replica(m.To))
		d.preVotes.held = slices.DeleteFunc(d.preVotes.held, func(vote pb.Message) bool { return vote.From == m.To })
	}
}

// count takes a vote that has been granted, and returns those that Raft may now see.
func (d *doubter) count(vote pb.Message) (safe []pb.Message) {
	members, self, theirs := d.engine.membership(), d.inDoubt.Load(), vote.Hint == voteInDoubt
	d.mu.Lock()
	defer d.mu.Unlock()
	box := d.box(vote.Type)
	if members.Votes[ids.Replica(vote.From)] && box.Grant(ids.Term(vote.Term), ids.Replica(vote.From), theirs) {
		box.held = nil
	}
	switch {
	case box.IsSafe(members.Voters(), self) && box.Term() == ids.Term(vote.Term):
		safe, box.held = append(box.held, vote), nil
	case !self && !theirs:
		safe = append(safe, vote)
	case box.Term() == ids.Term(vote.Term):
		box.held = append(box.held, vote)
	}
	return safe
}

// mayFollow is for each message that only a leader sends.
func (d *doubter) mayFollow(term ids.Term) bool {
	if !d.inDoubt.Load() {
		return true
	}
	members := d.engine.membership()
	d.mu.Lock()
	defer d.mu.Unlock()
	var heard []ids.Term
	for peer, theirs := range d.terms {
		if members.Votes[peer] {
			heard = append(heard, theirs)
		}
	}
	return !members.Votes[d.engine.replica()] || doubt.MayFollow(term, members.Voters(), heard)
}

// resolve returns once the member is sure: a leader, with a majority behind it, has confirmed that it has all that is committed.
func (d *doubter) resolve(ctx context.Context) {
	e := d.engine
	for remindAt := time.Now().Add(firstDoubtReminder); d.inDoubt.Load() && sleep(ctx, catchUpPoll); {
		if e.leaderInTouch() == 0 {
			if time.Now().After(remindAt) {
				remindAt = time.Now().Add(reminderInterval)
				e.config.Logger.Warn("there is no leader, and this member cannot help to elect one by itself", "reason", e.Doubt())
			}
			continue
		}
		if _, err := e.ReadPosition(ctx, e.config.ElectionTimeout); err == nil && d.settle() == nil {
			e.config.Logger.Info("this member has caught up with a leader, and is no longer in doubt")
		}
	}
}

func (d *doubter) settle() error {
	err := d.engine.roll.change(func(record *rollRecord) { record.Doubt = "" })
	if err == nil {
		d.inDoubt.Store(false)
	}
	return err
}

// Doubt says why this member is in doubt, and whom it waits for. It is empty for one that is sure.
func (e *Engine) Doubt() string {
	reason := e.roll.current().Doubt
	if reason == "" {
		return ""
	}
	var absent []ids.Member
	for replica, votes := range e.membership().Votes {
		if votes && replica != e.replica() && !e.transport.IsConnected(replica) {
			absent = append(absent, replica.Member())
		}
	}
	slices.Sort(absent)
	text := fmt.Sprintf("it may have lost entries that it acknowledged, since %s; it waits ", reason)
	if len(absent) == 0 || e.leaderInTouch() != 0 {
		return text + "to catch up with a leader"
	}
	return text + fmt.Sprintf(`for %s, which may have them. If that is gone for good, see "lockstep accept-loss"`, ids.Members(absent))
}

// ErrHasLeader refuses an operator's word that is not needed.
var ErrHasLeader = errors.New("the cluster has a leader, so there is no loss to accept")

// AcceptLoss has the next term begin a new history, if this member leads it. It must have reached every member that
// could lead before EndDoubt reaches any.
func (e *Engine) AcceptLoss(ctx context.Context, term ids.Term) error {
	if e.leaderInTouch() != 0 {
		return ErrHasLeader
	}
	log := e.config.Log
	accepted := Acceptance{Term: max(term, log.State().Term), Shared: log.CommitPosition()}
	if err := e.roll.change(func(record *rollRecord) { record.Accepted = accepted }); err != nil {
		return err
	}
	// To Raft, this is any message from a later term.
	leap := pb.Message{Type: pb.NoOP, ShardID: shard, From: uint64(e.replica()), To: uint64(e.replica()), Term: uint64(accepted.Term + forgottenTerms)}
	for uint64(log.State().Term) < leap.Term {
		e.deliver(pb.MessageBatch{DeploymentId: new(config.NodeHostConfig).GetDeploymentID(), BinVer: raftio.TransportBinVersion, Requests: []pb.Message{leap}})
		if !sleep(ctx, catchUpPoll) {
			return ctx.Err()
		}
	}
	return nil
}

// EndDoubt has the member's votes count in full.
func (e *Engine) EndDoubt() error { return e.doubter.settle() }

// Accepted is zero unless AcceptLoss has ever been called.
func (e *Engine) Accepted() Acceptance { return e.roll.current().Accepted }
