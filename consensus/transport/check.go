package transport

import (
	"fmt"

	pb "github.com/lni/dragonboat/v4/raftpb"
)

// Dragonboat trusts its peers, and panics at much that none of them would send. These checks keep from
// it all that is wrong on its face. A member that lies about its log or its term still gets through:
// Raft does not defend against that.

const (
	// Shard is the id of the one Raft group.
	Shard          = 1
	maxChangeBytes = 1024
)

func checkMessage(m *pb.Message, peer hello) error {
	if problem := messageProblem(m, peer); problem != "" {
		return fmt.Errorf("%w: a message of type %d %s", errBadFrame, m.Type, problem)
	}
	return nil
}

func messageProblem(m *pb.Message, peer hello) string {
	if m.From != uint64(peer.From) || m.To != uint64(peer.To) || m.ShardID != Shard {
		return fmt.Sprintf("goes from member %d to member %d of group %d", m.From, m.To, m.ShardID)
	}
	termless := false
	switch m.Type {
	case pb.Propose, pb.ReadIndex, pb.LeaderTransfer:
		termless = true
	case pb.Replicate, pb.ReplicateResp, pb.Heartbeat, pb.HeartbeatResp, pb.RequestVote, pb.RequestVoteResp,
		pb.RequestPreVote, pb.RequestPreVoteResp, pb.TimeoutNow, pb.ReadIndexResp, pb.NoOP, pb.InstallSnapshot, Stored:
	default:
		return "is not one that members exchange"
	}
	switch {
	case termless != (m.Term == 0):
		return fmt.Sprintf("has term %d", m.Term)
	case m.Type == pb.LeaderTransfer && m.Hint == 0:
		return "names no successor"
	case m.Type == pb.InstallSnapshot && (m.LogIndex == 0 || m.LogTerm == 0 || m.LogTerm > m.Term):
		return "offers no snapshot that a leader could have"
	case len(m.Entries) > 0 && m.Type != pb.Replicate && m.Type != pb.Propose:
		return "has entries"
	}
	index, term := m.LogIndex, max(m.LogTerm, 1)
	for i := range m.Entries {
		e := &m.Entries[i]
		if m.Type == pb.Replicate && (e.Index <= index || e.Index != index+1 || e.Term < term || e.Term > m.Term) {
			return fmt.Sprintf("has entry %d of term %d after entry %d of term %d", e.Index, e.Term, index, term)
		}
		if !applicable(e) {
			return fmt.Sprintf("has an entry, of type %d, that could not be applied", e.Type)
		}
		index, term = e.Index, e.Term
	}
	return ""
}

// applicable matters most: an entry that fails when it is applied does so on every member, at every restart.
func applicable(e *pb.Entry) bool {
	switch e.Type {
	case pb.ApplicationEntry: // a new leader's
		return e.IsEmpty()
	case pb.EncodedEntry: // the first byte says "version 0, not compressed"
		return e.Key != 0 && e.IsSessionManaged() && e.IsNoOPSession() && len(e.Cmd) > 1 && e.Cmd[0] == 0
	case pb.ConfigChangeEntry:
		return len(e.Cmd) <= maxChangeBytes && isChange(e.Cmd)
	}
	return false
}

func isChange(command []byte) (ok bool) {
	// The decoder indexes past the end of some malformed input.
	defer func() { _ = recover() }()
	var change pb.ConfigChange
	return change.Unmarshal(command) == nil && change.ReplicaID != 0 && change.Type >= pb.AddNode && change.Type <= pb.AddWitness
}
