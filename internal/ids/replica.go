package ids

import (
	"math"

	"github.com/lockstep-rsm/lockstep"
)

// Replica names one data directory's part in Raft, which never takes an id back. A member keeps its id
// through a replacement, and gets a new Replica.
//
// The low 32 bits are the member's id, and a founder's has no others. The next 30 are a tag from the id of
// the directory that joined, so that no directory can pass for an earlier one.
//
// An invitation is a Replica too: a non-voter that no node ever is. So Raft keeps it, through failovers and
// snapshots, along with the rest of the membership.
type Replica uint64

// MaxMember is the highest id that a member can have.
const MaxMember = lockstep.MemberID(math.MaxUint32)

const (
	tagBits       Replica = (1<<30 - 1) << 32
	standbyBit    Replica = 1 << 62
	invitationBit Replica = 1 << 63
)

// Joiner is the replica of a directory that joins a running cluster. A standby is not promoted unless someone asks.
func Joiner(member lockstep.MemberID, directory Directory, standby bool) Replica {
	return (Replica(member) | Replica(directory|1)<<32&tagBits).asStandby(standby)
}

func (r Replica) asStandby(standby bool) Replica {
	if standby {
		return r | standbyBit
	}
	return r &^ standbyBit
}

// Member is whose replica, or invitation, it is.
func (r Replica) Member() lockstep.MemberID { return lockstep.MemberID(r) & MaxMember }

// IsFounder reports whether it was made by formatting.
func (r Replica) IsFounder() bool { return r == Replica(r.Member()) }

// IsStandby reports whether it came, or is invited, to stay a non-voter.
func (r Replica) IsStandby() bool { return r&standbyBit != 0 }

// IsInvitation reports whether it only keeps a place.
func (r Replica) IsInvitation() bool { return r&invitationBit != 0 }

// Invitation is one for a node to take the place of r.
func (r Replica) Invitation(standby bool) Replica { return r.asStandby(standby) | invitationBit }

// Replaces reports whether r is an invitation to take the place of old.
func (r Replica) Replaces(old Replica) bool { return r == old.Invitation(r.IsStandby()) }
