package members

import (
	"maps"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Record is what a member stores of itself and its peers. Its map is never changed in place.
type Record struct {
	// Confirmed, Run and Tags are as in a Handshake.
	Confirmed bool                       `json:"confirmed"`
	Run       uint64                     `json:"run"`
	Tags      [recentRuns]uint64         `json:"tags"`
	Peers     map[ids.Replica]PeerRecord `json:"peers"`
	// Barred is how this directory was found to be an older copy. The proof may not come again, so it is kept.
	Barred string `json:"barred,omitempty"`
	// Forked is likewise how it was found to have entries that the cluster has given up.
	Forked  string  `json:"forked,omitempty"`
	History []Point `json:"history,omitempty"`
	// KeepsNote says that the last run has kept an AcksNote.
	KeepsNote bool        `json:"keeps_note,omitempty"`
	Doubt     DoubtReason `json:"doubt,omitempty"`
	Accepted  Acceptance  `json:"accepted,omitzero"`
}

// Acceptance is an operator's decision that the cluster is to go on, even if it has lost entries.
type Acceptance struct {
	// Term is the last that may have lost any. The next begins a new history, which has the entries up to Shared.
	Term   lockstep.Term     `json:"term"`
	Shared lockstep.Position `json:"shared"`
}

// NewRecord is that of a new directory. A caller that formats every founder's directory at once gives
// their ids, which confirms this one without a handshake. Any other gives none.
func NewRecord(self lockstep.MemberID, directories map[lockstep.MemberID]ids.Directory) Record {
	record := Record{Confirmed: len(directories) > 0, Peers: map[ids.Replica]PeerRecord{}}
	for member, directory := range directories {
		if member != self {
			record.Peers[ids.Replica(member)] = PeerRecord{Directory: directory, Confirmed: true}
		}
	}
	return record
}

// Refreshed returns the record as it is to be stored: with the latest history, and without the peers that are removed.
func (r Record) Refreshed(m Membership, history History) Record {
	r.History, r.Peers = history.Points(), r.clonePeers()
	maps.DeleteFunc(r.Peers, func(peer ids.Replica, _ PeerRecord) bool { return m.Removed[peer] })
	return r
}

func (r Record) clonePeers() map[ids.Replica]PeerRecord {
	peers := map[ids.Replica]PeerRecord{}
	maps.Copy(peers, r.Peers)
	return peers
}

// Ban is the finding that this member's own directory must never take part again.
type Ban struct {
	// Forked says that it has entries which the cluster has given up. Otherwise it is an older copy.
	Forked bool
	Proof  string
}

// Err explains the ban of the directory at a path.
func (b Ban) Err(dir string) error {
	if b.Forked {
		return disk.Lostf("the history in %s has forked from the cluster's, which went on without some committed entries: %s. "+
			`Those entries are only here; "lockstep log dump" shows them`, dir, b.Proof)
	}
	return disk.Lostf("%s is an older copy or has lost the end of its log, so it has forgotten what it promised and must never vote: %s", dir, b.Proof)
}

// Ban is nil unless the record has one.
func (r Record) Ban() *Ban {
	switch {
	case r.Barred != "":
		return &Ban{Proof: r.Barred}
	case r.Forked != "":
		return &Ban{Forked: true, Proof: r.Forked}
	}
	return nil
}

// WithBan returns the record with a ban in it.
func (r Record) WithBan(b Ban) Record {
	switch {
	case b.Forked:
		r.Forked = b.Proof
	case r.Barred == "":
		r.Barred = b.Proof
	}
	return r
}
