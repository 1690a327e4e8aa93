package transport

import (
	"bytes"
	"encoding/binary"
	"testing"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/require"
)

func TestPromisesAreReadFromAStreamThatEndsAnywhere(t *testing.T) {
	var written bytes.Buffer
	require.NoError(t, binary.Write(&written, binary.LittleEndian, hello{Stream: messageStream}))
	written.Write(make([]byte, 40))
	for _, m := range []pb.Message{
		{Type: pb.RequestPreVote, Term: 9},
		{Type: pb.RequestVote, Term: 2, From: 1, To: 3},
		{Type: pb.RequestVoteResp, Term: 3, From: 1, To: 2, Reject: true},
		{Type: pb.RequestVoteResp, Term: 3, From: 1, To: 3},
		{Type: pb.ReplicateResp, Term: 3, LogIndex: 50, Reject: true},
		{Type: pb.ReplicateResp, Term: 3, LogIndex: 7},
		{Type: Stored, Term: 4, LogIndex: 8},
	} {
		written.Write(encoded(Frame{Messages: []pb.Message{m}}))
	}
	want := []Promise{{Term: 2, Vote: 1}, {Term: 3}, {Term: 3, Vote: 3}, {Term: 3}, {Term: 3, Holds: 7}, {Term: 4, Holds: 8}}

	var got []Promise
	for size := range written.Len() + 1 {
		var err error
		got, err = ReadPromises(written.Bytes()[:size], 40)
		require.NoError(t, err)
		require.ElementsMatch(t, want[:len(got)], got)
	}
	require.Equal(t, want, got)
}
