package confirm

import (
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
)

const (
	// keptDigests is how many of its own a replica keeps at least.
	keptDigests = 1 << 14
	// repeatedVotes is how many confirmed entries a report goes back, for a member that is a little behind.
	repeatedVotes = 16
)

// Config is what a Tally starts from.
type Config struct {
	Self ids.Replica
	// Earlier is the member's last report before it was restarted, if that is still there.
	Earlier Report
	// Recorded is the last record in its log. It casts no vote before its replay has been held against that.
	Recorded Digests
	// Ignore releases all output at once, and frees the member from its earlier votes.
	Ignore bool
}

// Tally is one replica's count of the votes.
//
// Invariant: confirmed and released are at most output.Last, and votes agree with output below contradicted.
type Tally struct {
	self   ids.Replica
	ignore bool
	voters []ids.Replica
	peers  map[ids.Replica]*Report
	// past is what was known to be confirmed at the start.
	past [2]Digests

	// output is what this run has computed, and votes what the member has kept and may tell.
	output, votes Digests
	// contradicted is the first entry at which output differs from votes, or 0.
	contradicted lockstep.Position
	round        Round
	// released is beyond confirmed where entries have left the digest as it was, and at an image that was loaded.
	confirmed, released lockstep.Position

	image, confirmedImage Image
	// logged is what the log has on record, and proposed that and what this leader has put in batches since.
	logged, proposed recordedThrough

	divergence *lockstep.Divergence
	scratch    []lockstep.Position
}

type recordedThrough struct{ output, image lockstep.Position }

// NewTally returns one that waits for Loaded and SetVoters.
func NewTally(c Config) *Tally {
	t := &Tally{self: c.Self, ignore: c.Ignore, round: c.Earlier.Round, peers: map[ids.Replica]*Report{}}
	t.votes.copyFrom(c.Earlier.Votes)
	t.past[0].copyFrom(c.Earlier.confirmed())
	t.past[1].copyFrom(c.Recorded)
	return t
}

// SetVoters takes the voters of the moment. No other replica's report counts.
func (t *Tally) SetVoters(voters []ids.Replica) {
	for _, former := range t.voters {
		if !slices.Contains(voters, former) {
			delete(t.peers, former)
		}
	}
	t.voters = slices.Clone(voters)
	t.evaluate()
}

// Loaded starts the output afresh from an image. No image is taken of output that has not been released.
func (t *Tally) Loaded(position lockstep.Position, digest uint64) {
	t.output.Values = t.output.Values[:0]
	if !t.halted() {
		t.released = position
	}
	// Votes that this run has skipped may be a bad build's, and must not pass for confirmed along with what follows.
	if t.votes.Last < position {
		t.withdraw(1)
	}
	t.Applied(position, digest)
}

// Applied takes the digest after the next entry.
func (t *Tally) Applied(position lockstep.Position, digest uint64) {
	if len(t.output.Values) == 2*keptDigests {
		t.output.Values = slices.Delete(t.output.Values, 0, keptDigests)
	}
	t.output.Last, t.output.Values = position, append(t.output.Values, digest)
	if vote, found := t.votes.At(position); found && vote != digest && t.contradicted == 0 {
		t.contradicted = position
	}
	t.evaluate()
}

// Recorded takes the record in the entry that is applied next.
func (t *Tally) Recorded(r Record) {
	t.logged = recordedThrough{max(t.logged.output, r.Output.Last), max(t.logged.image, r.Image.Position)}
	t.adopt(r.Output)
	t.adoptImage(r.Image)
	t.evaluate()
}

// TookImage takes this replica's copy of an image that every member takes.
func (t *Tally) TookImage(image Image) {
	t.image = image
	t.evaluate()
}

// Hear takes a peer's report.
func (t *Tally) Hear(from ids.Replica, r Report) {
	held := t.peers[from]
	if held == nil {
		held = new(Report)
		t.peers[from] = held
	}
	held.Votes.copyFrom(r.Votes)
	held.Confirmed, held.Image, held.Round, held.Diverged = r.Confirmed, r.Image, r.Round, r.Diverged
	if r.Round.Number > t.round.Number && slices.Contains(t.voters, from) {
		t.beginRound(r.Round)
	}
	t.evaluate()
}

// HasBallot reports whether this replica has votes to cast.
func (t *Tally) HasBallot() bool {
	return t.contradicted == 0 && !t.halted() && t.output.Last > t.votes.Last && t.output.Last >= t.past[1].Last
}

// Ballot gives the report with those votes. The caller keeps it where a restart will find it, and then gives it to Cast.
func (t *Tally) Ballot(into *Report) {
	into.Votes.copyFrom(t.output.Between(max(t.confirmed, repeatedVotes+1)-repeatedVotes, t.output.Last).newest())
	into.Confirmed, into.Round = t.confirmed, t.round
}

// Cast lets the votes of a Ballot count, here and in reports.
func (t *Tally) Cast(ballot *Report) {
	if ballot.Round == t.round {
		t.votes.copyFrom(ballot.Votes)
		t.evaluate()
	}
}

// Report is for the other members. Its votes are valid until the next call of another method.
func (t *Tally) Report() Report {
	r := Report{Votes: t.votes, Confirmed: min(max(t.confirmed, t.past[0].Last), t.votes.Last), Image: t.image, Round: t.round}
	if t.halted() && !t.divergence.Replay {
		r.Diverged = t.divergence.By
	}
	return r
}

// Released is the last entry whose output may leave the node.
func (t *Tally) Released() lockstep.Position { return t.released }

// Divergence is nil unless a majority agrees against this replica.
func (t *Tally) Divergence() *lockstep.Divergence { return t.divergence }

// Digest returns this replica's after a recent entry.
func (t *Tally) Digest(position lockstep.Position) (digest uint64, found bool) {
	return t.output.At(position)
}

func (t *Tally) halted() bool { return t.divergence != nil && !t.ignore }

func (t *Tally) majority() int { return len(t.voters)/2 + 1 }

// reportOf is empty for a voter that has not been heard.
func (t *Tally) reportOf(voter ids.Replica) Report {
	if voter == t.self {
		return Report{Votes: t.votes, Image: t.image, Round: t.round}
	} else if r := t.peers[voter]; r != nil {
		return *r
	}
	return Report{}
}

func (t *Tally) evaluate() {
	for _, known := range t.past {
		t.adopt(known)
	}
	// A replica that does not vote may be passing through the membership of long ago, so it does not count votes.
	counts := slices.Contains(t.voters, t.self)
	for _, voter := range t.voters {
		r := t.reportOf(voter)
		t.adopt(r.confirmed())
		if counts {
			t.adopt(r.Votes.Between(0, t.supported(r.Votes)))
		}
		if t.holdersOf(r.Image) >= t.majority() {
			t.adoptImage(r.Image)
		}
	}
	t.adoptImage(t.confirmedImage)
	switch {
	case t.contradicted == 0:
	case t.ignore || t.confirmed >= t.contradicted:
		t.withdraw(t.contradicted)
	case t.isDeadlocked(t.contradicted):
		t.beginRound(Round{Number: t.round.Number + 1, From: t.contradicted})
	}
	t.release()
}

func (t *Tally) beginRound(r Round) {
	t.round = r
	t.withdraw(max(r.From, 1))
}

// withdraw takes back the votes from an entry on.
func (t *Tally) withdraw(from lockstep.Position) {
	t.votes.copyFrom(t.votes.Between(0, from-1))
	t.past[0] = t.past[0].Between(0, from-1)
	if t.contradicted >= from {
		t.contradicted = 0
	}
}

// votesOf is empty for a voter in another round.
func (t *Tally) votesOf(voter ids.Replica) Digests {
	if r := t.reportOf(voter); r.Round.Number == t.round.Number {
		return r.Votes
	}
	return Digests{}
}

// supported is the last entry at which a majority has these votes, or 0.
func (t *Tally) supported(votes Digests) lockstep.Position {
	t.scratch = t.scratch[:0]
	for _, voter := range t.voters {
		agree, _ := votes.compare(t.votesOf(voter))
		t.scratch = append(t.scratch, agree)
	}
	slices.Sort(t.scratch)
	return t.scratch[len(t.voters)-t.majority()]
}

// isDeadlocked reports whether every voter has voted at an entry, and no digest has a majority.
func (t *Tally) isDeadlocked(position lockstep.Position) bool {
	counts := map[uint64]int{}
	for _, voter := range t.voters {
		vote, found := t.votesOf(voter).At(position)
		counts[vote]++
		if !found || counts[vote] >= t.majority() {
			return false
		}
	}
	return len(t.voters) > 0
}

// adopt holds the output against digests that are confirmed.
func (t *Tally) adopt(confirmed Digests) {
	if t.halted() {
		return
	}
	agree, differ := t.output.compare(confirmed)
	t.confirmed = max(t.confirmed, agree)
	alike := min(max(t.confirmed, t.output.First()), differ-1)
	// Where the first difference may lie before these digests, the records in the next entries will name it.
	if differ != 0 && t.divergence == nil && (alike == differ-1 || t.output.Last >= confirmed.Last) {
		t.diverge(&lockstep.Divergence{After: alike, By: differ}, func(r Report) bool {
			agree, _ := t.output.compare(r.Votes)
			return agree >= differ
		})
	}
}

func (t *Tally) diverge(d *lockstep.Divergence, sidesWithSelf func(Report) bool) {
	for _, voter := range t.voters {
		if voter != t.self && !sidesWithSelf(t.reportOf(voter)) {
			d.Majority = append(d.Majority, voter.Member())
		}
	}
	slices.Sort(d.Majority)
	t.divergence = d
}

func (t *Tally) release() {
	switch {
	case t.ignore || safeguard.Removed(safeguard.Confirmation):
		t.released = t.output.Last
	case t.divergence == nil:
		t.released = max(t.released, t.confirmed)
		// Every hook's call changes the digest. An entry without one has nothing to be confirmed.
		digest, found := t.output.At(t.released)
		for found && t.released < t.output.Last && t.output.Values[t.released+1-t.output.First()] == digest {
			t.released++
		}
	}
}
