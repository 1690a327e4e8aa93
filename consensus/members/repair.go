package members

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

// A member whose files are damaged asks the leader to replace it, as an operator would. So its new directory is a new
// replica, and nothing ever votes as the old one again. It asks as a guest, since it may be unable to start: with TLS
// it has shown its own certificate, and it can ask only about itself. It must also name the directory and the run by
// which the others know it, as in a Handshake.
var repairCall = peer.Method[RepairRequest, RepairAnswer]{Name: "repair"}

// repairCallTimeout bounds one call, and repairTimeout all those of one AskRepair.
const repairCallTimeout, repairTimeout = 2 * time.Second, 10 * time.Second

// RepairStep is what a damaged member asks for.
type RepairStep int

// The steps.
const (
	// CheckReplacement asks whether the member could be replaced now, and changes nothing.
	CheckReplacement RepairStep = iota
	// BeginReplacement asks for an invitation to take the member's place.
	BeginReplacement
	// RefetchStreams asks for leave to set the streams aside, and fetch them from the others.
	RefetchStreams
)

// RepairRequest says whose files are damaged.
type RepairRequest struct {
	Step      RepairStep
	Directory ids.Directory
	// Identified is false if the store is lost. Then Directory is from the log, Run and the first tag are from the
	// AcksNote or else 0, and the replica is unknown.
	Identified bool
	Run        uint64
	Tags       [recentRuns]uint64
	// Term is the latest of the directory's History, or 0 if that is lost.
	Term lockstep.Term
	// Running says that the node still serves.
	Running bool
}

// RepairVerdict is the outcome of a request. Of several members' verdicts, the highest counts.
type RepairVerdict int

// The verdicts.
const (
	// RepairUnjudged is from a member that does not lead, and knows of nothing against the request.
	RepairUnjudged RepairVerdict = iota
	// RepairJudging says that the leader is asking the members how they are. The request is to be repeated.
	RepairJudging
	// RepairWaits says that the step is not safe now.
	RepairWaits
	// RepairGranted says that the step is safe, or has been taken.
	RepairGranted
	// RepairInvited says that the damaged replica has been removed, and that its member is invited.
	RepairInvited
	// RepairRefused says that the directory is not the member's present one, or may have entries that no other has.
	RepairRefused
	// RepairOfCopy says that the member runs elsewhere, on a directory of which this one is a copy.
	RepairOfCopy
)

// RepairAnswer is a verdict. Reason is set for one that holds the repair up, and is worded to follow "since".
type RepairAnswer struct {
	Verdict RepairVerdict
	Reason  string
}

// Answerf returns an answer with a verdict and a reason.
func (v RepairVerdict) Answerf(format string, args ...any) RepairAnswer {
	return RepairAnswer{Verdict: v, Reason: fmt.Sprintf(format, args...)}
}

// NewRepairRequest is that of a directory whose store is sound. It fails for one that has been banned.
func NewRepairRequest(s *store.Store, directory ids.Directory, path string) (RepairRequest, error) {
	var record Record
	if _, err := s.Get(recordKey, &record); err != nil {
		return RepairRequest{}, err
	}
	if ban := record.Ban(); ban != nil {
		return RepairRequest{}, ban.Err(path)
	}
	return record.repairRequest(directory), nil
}

// NewStorelessRepairRequest is that of a directory whose store is lost.
func NewStorelessRepairRequest(files vfs.FS, acksPath string, directory ids.Directory) (RepairRequest, error) {
	var found Found
	err := readAcksFile(files, acksPath, &found)
	q := RepairRequest{Directory: directory}
	if note := found.Note; note != nil && note.Tag != 0 {
		q.Run, q.Tags[0] = note.Run, note.Tag
	}
	return q, err
}

func (r Record) repairRequest(directory ids.Directory) RepairRequest {
	q := RepairRequest{Directory: directory, Identified: true, Run: r.Run, Tags: r.Tags}
	if len(r.History) > 0 {
		q.Term = r.History[0].Term
	}
	return q
}

// Validate refuses an unknown step.
func (q *RepairRequest) Validate() error {
	if q.Step < CheckReplacement || q.Step > RefetchStreams {
		return errors.New("the step of the repair is unknown")
	}
	return nil
}

// IsOlderCopy reports whether a member has met the request's directory in a run that the directory does not remember.
func (q *RepairRequest) IsOlderCopy(known PeerRecord) bool {
	if !q.Identified && (q.Run == 0 || q.Run > known.Run) {
		return false // it lacks the tag to compare; see ShowsRun
	}
	return known.judge(Handshake{Directory: q.Directory, Run: q.Run, Tags: q.Tags}) == olderCopy
}

// ShowsRun reports whether the request has enough for IsOlderCopy to judge it by a record. Without its store a directory
// knows its last run at most, so that must be the one in the record.
func (q *RepairRequest) ShowsRun(known PeerRecord) bool {
	return q.Identified || (q.Run != 0 && q.Run == known.Run && q.Tags[0] == known.Tag)
}

// MayHaveForked reports whether a loss has been accepted, before a leader's term, that the directory does not know of.
// Every leader can tell, since AcceptLoss skips far more terms than elections use. A directory that has forked never
// learns of a later term: the handshake that would bring it is refused.
func (q *RepairRequest) MayHaveForked(leaders lockstep.Term) bool {
	return leaders > q.Term+forgottenTerms/2
}

// RecordOf returns what this member remembers of a peer.
func (m *Members) RecordOf(peer ids.Replica) PeerRecord { return m.registry.record().Peers[peer] }

// IsBeingReplaced reports whether this member has an open invitation, or its replica has been removed.
func (m *Members) IsBeingReplaced() bool {
	membership := m.membership()
	_, invitation := membership.Of(m.config.Replica.Member())
	return invitation != 0 || membership.Removed[m.config.Replica]
}

// ServeRepairs has this member answer requests. Call it before peers are let in.
func (m *Members) ServeRepairs(answer func(context.Context, ids.Replica, RepairRequest) RepairAnswer) {
	repairCall.Handle(m.config.Guests, func(ctx context.Context, from ids.Replica, q RepairRequest) (RepairAnswer, error) {
		return answer(ctx, from, q), nil
	})
}

// AskRepair is the package's AskRepair for a member that is running. One that leads cannot judge itself.
func (m *Members) AskRepair(ctx context.Context, step RepairStep) RepairAnswer {
	c, record := m.config, m.registry.record()
	if m.raft.LeaderInTouch() == c.Replica {
		return RepairWaits.Answerf("this member leads, and no other has taken over")
	}
	var contacts []Contact
	for member, address := range c.Roster.Addresses() {
		if member != c.Replica.Member() && address.Peer != "" {
			contacts = append(contacts, Contact{Member: member, Address: address.Peer})
		}
	}
	q := record.repairRequest(c.Directory)
	q.Step, q.Running = step, true
	return AskRepair(ctx, c.Network, contacts, q)
}

// AskRepair hears every contact, since any member may know that the directory is a copy. The verdict is RepairWaits
// or higher.
func AskRepair(ctx context.Context, network Network, contacts []Contact, q RepairRequest) RepairAnswer {
	ctx, cancel := context.WithTimeout(ctx, repairTimeout)
	defer cancel()
	var asking sync.WaitGroup
	answers := make([]RepairAnswer, len(contacts))
	for i, to := range contacts {
		asking.Go(func() { answers[i] = askRepairOf(ctx, network, to, q) })
	}
	asking.Wait()
	var best RepairAnswer
	for _, answer := range answers {
		if answer.Verdict > best.Verdict {
			best = answer
		}
	}
	if best.Verdict < RepairWaits {
		return RepairWaits.Answerf("no leader answers; start the other members, a majority of whom must be healthy without this one")
	}
	return best
}

// askRepairOf repeats the call while the leader is judging, which may take longer than a guest's connection lasts.
func askRepairOf(ctx context.Context, network Network, to Contact, q RepairRequest) RepairAnswer {
	for {
		calling, cancel := context.WithTimeout(ctx, repairCallTimeout)
		answer, err := repairCall.Call(calling, network.DialAsGuest(to.Address), to.Member, q)
		cancel()
		if err != nil {
			return RepairAnswer{}
		} else if answer.Verdict != RepairJudging {
			return answer
		}
	}
}
