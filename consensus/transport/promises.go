package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
)

// Promise is what a member has told a peer, and so must not forget in any crash.
type Promise struct {
	Term lockstep.Term
	// Vote is the replica for which it voted in that term, if it said.
	Vote lockstep.MemberID
	// Holds is the entry up to which its log matches that of the term's leader, if it said.
	Holds lockstep.Position
}

// ReadPromises decodes all that a member has written to a connection that it dialled, which may end
// anywhere. It skips what Config.Vet wrote. It is for tests that cut the power; a node has
// no use for it.
func ReadPromises(written []byte, vetBytes int) (promises []Promise, err error) {
	var opening hello
	if _, err := binary.Decode(written, binary.LittleEndian, &opening); err != nil || opening.Stream != messageStream {
		return nil, nil //nolint:nilerr // it ends within the hello
	}
	frames := frameReader{from: bytes.NewReader(written[min(binary.Size(opening)+vetBytes, len(written)):])}
	for {
		frame, err := frames.readMessages()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return promises, nil
		} else if err != nil {
			return nil, err
		}
		for i := range frame.Messages {
			if p := promiseOf(&frame.Messages[i]); p.Term != 0 {
				promises = append(promises, p)
			}
		}
	}
}

func promiseOf(m *pb.Message) Promise {
	p := Promise{Term: lockstep.Term(m.Term)}
	switch {
	case m.Type == pb.RequestPreVote || m.Type == pb.RequestPreVoteResp:
		return Promise{} // their term is one that has not begun
	case m.Type == pb.RequestVote:
		p.Vote = lockstep.MemberID(m.From)
	case m.Type == pb.RequestVoteResp && !m.Reject:
		p.Vote = lockstep.MemberID(m.To)
	case (m.Type == pb.ReplicateResp && !m.Reject) || m.Type == Stored:
		p.Holds = lockstep.Position(m.LogIndex)
	}
	return p
}
