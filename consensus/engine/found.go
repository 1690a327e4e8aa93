package engine

import (
	"fmt"
	"path/filepath"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

// Inheritance is another cluster's entries, from which a new one goes on.
type Inheritance struct {
	Cluster  ids.Cluster
	Member   lockstep.MemberID
	Founders []lockstep.MemberID
	// Term is at least that of every entry and of the fence, so that the first leader's batches pass it.
	Term lockstep.Term
	// Next gives the entries after From, through Last. The caller supplies the image at From, unless that is 0.
	From, Last lockstep.Position
	Next       func() (control.Entry, error)
}

// Found fills an empty log as if a snapshot at Last had come from a leader. So Raft takes its members from
// that snapshot, and never reads the entries, which are for the agent alone. The snapshot's file is made at the
// first start, like one that was lost.
func Found(l *log.Log, in Inheritance) error {
	name := fmt.Sprintf("snapshot-%016X", in.Last)
	s := pb.Snapshot{
		ShardID: shard, Index: uint64(in.Last), Term: uint64(in.Term), Type: pb.ConcurrentStateMachine,
		Filepath:   filepath.Join(fmt.Sprintf("%020d", 1), "snapshot-part-1", fmt.Sprintf("snapshot-%d-%d", shard, in.Member), name, name+snapshotSuffix),
		Membership: pb.Membership{ConfigChangeId: uint64(in.Last), Addresses: map[uint64]string{}},
	}
	for _, member := range in.Founders {
		s.Membership.Addresses[uint64(member)] = hostID(in.Cluster, member)
	}
	if err := l.Append(log.Step{State: log.State{Term: in.Term, Commit: in.Last}, Marker: markerOf(&s), Install: true}); err != nil {
		return err
	}
	stored := log.Entry{Index: in.From}
	return l.Backfill(in.From+1, func() (log.Entry, error) {
		entry, err := in.Next()
		stored = log.Entry{Index: stored.Index + 1, Term: entry.Term, Type: uint8(pb.ApplicationEntry), Data: stored.Data[:0]}
		if len(entry.Data) > 0 {
			stored.Type, stored.Data = uint8(pb.EncodedEntry), append(append(stored.Data, 0), entry.Data...)
		}
		return stored, err
	})
}
