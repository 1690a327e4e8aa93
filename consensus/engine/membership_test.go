package engine

import (
	"testing"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

func TestAChangeCountsOnlyWhereDragonboatWouldTakeIt(t *testing.T) {
	joiner, gone := ids.Joiner(2, 77, false), ids.Replica(3)
	before := members.Membership{Changed: 10, Votes: map[ids.Replica]bool{1: true, joiner: false}, Removed: map[ids.Replica]bool{gone: true}}
	for name, c := range map[string]struct {
		kind    pb.ConfigChangeType
		replica ids.Replica
		planned uint64
		want    map[ids.Replica]bool
	}{
		"a promotion":                {pb.AddNode, joiner, 10, map[ids.Replica]bool{1: true, joiner: true}},
		"a removal":                  {pb.RemoveNode, joiner, 10, map[ids.Replica]bool{1: true}},
		"an invitation":              {pb.AddNonVoting, gone.Invitation(true), 10, map[ids.Replica]bool{1: true, joiner: false, gone.Invitation(true): false}},
		"one planned before another": {pb.AddNode, joiner, 9, nil},
		"a return of the removed":    {pb.AddNonVoting, gone, 10, nil},
		"a second addition":          {pb.AddNonVoting, joiner, 10, nil},
		"a second promotion":         {pb.AddNode, 1, 10, nil},
		"a demotion":                 {pb.AddNonVoting, 1, 10, nil},
		"the last voter's removal":   {pb.RemoveNode, 1, 10, nil},
	} {
		after := before.After(20, changeOf(pb.MustMarshal(&pb.ConfigChange{Type: c.kind, ReplicaID: uint64(c.replica), ConfigChangeId: c.planned})))
		if c.want == nil {
			assert.Equal(t, before, after, name)
			continue
		}
		assert.Equal(t, c.want, after.Votes, name)
		assert.EqualValues(t, 20, after.Changed, name)
		assert.Equal(t, c.kind == pb.RemoveNode, after.Removed[c.replica], name)
	}
}

func TestOnlyAnAckForAllOfABacklogThatWasSentAsksForMore(t *testing.T) {
	var b backlogs
	ack := func(from, index uint64) bool { return b.wantsMore(&pb.Message{From: from, LogIndex: index}) }
	b.sent(2, 10)
	b.sent(2, 20)
	assert.False(t, ack(3, 20), "another follower")
	assert.False(t, ack(2, 10), "more is on its way")
	assert.False(t, b.wantsMore(&pb.Message{From: 2, LogIndex: 20, Reject: true}))
	assert.True(t, ack(2, 20))
	assert.False(t, ack(2, 20), "a repeat")
}
