package engine

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/lni/dragonboat/v4"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func TestTheEnginesMembershipIsDragonboats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1).start().lead()
		invitation := joiner.Invitation(false)
		for i, c := range []struct {
			step    members.Step
			replica ids.Replica
			stale   bool
			counts  bool
		}{
			{members.Remove, 1, false, false},
			{members.AddNonVoter, 1, false, false},
			{members.Promote, 1, false, false},
			{members.AddNonVoter, invitation, false, true},
			{members.AddNonVoter, joiner, true, false},
			{members.AddNonVoter, joiner, false, true},
			{members.AddNonVoter, joiner, false, false},
			{members.Remove, invitation, false, true},
			{members.AddNonVoter, invitation, false, false},
			{members.Remove, 9, false, true},
			{members.Promote, joiner, false, true},
		} {
			before, _ := r.Membership()
			if c.stale {
				_, err := r.host.RequestAddNonVoting(shard, uint64(c.replica), hostID(testCluster, c.replica), uint64(before.Changed-1), time.Second)
				require.NoError(t, err)
			} else {
				require.Equal(t, c.counts, r.Change(t.Context(), before, c.step, c.replica) == nil, "change %d", i)
			}
			r.wait(tick)
			// Dragonboat has no call that answers without a quorum, but reports this much.
			theirs := r.host.GetNodeHostInfo(dragonboat.NodeHostInfoOption{SkipLogInfo: true}).ShardInfoList[0]
			mine, _ := r.Membership()
			require.Equal(t, c.counts, mine.Changed != before.Changed, "change %d", i)
			require.EqualValues(t, theirs.ConfigChangeIndex, mine.Changed, "change %d", i)
			require.Len(t, theirs.Replicas, mine.Voters(), "change %d", i)
		}
	})
}

// Dragonboat panics unless a replica starts in the role in which it was first added.
func TestAPromotedJoinerRestartsAsANonVoterAndStillVotes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, joiner, 1).start()
		r.receive(joinerLog(pb.AddNonVoting, pb.AddNode))
		r.stop()
		r.start().wait(3 * electionTimeout)
		assert.NotEmpty(t, r.sent(1, pb.RequestPreVote))
	})
}

// joinerLog is a message from member 1, the only founder, that commits some changes for the joiner.
func joinerLog(changes ...pb.ConfigChangeType) pb.Message {
	m := pb.Message{Type: pb.Replicate, From: 1, Term: 2}
	add := func(c pb.ConfigChange) {
		c.ConfigChangeId, c.Address = m.Commit, hostID(testCluster, ids.Replica(c.ReplicaID))
		m.Commit++
		m.Entries = append(m.Entries, pb.Entry{Type: pb.ConfigChangeEntry, Index: m.Commit, Term: 1, Cmd: pb.MustMarshal(&c)})
	}
	add(pb.ConfigChange{Type: pb.AddNode, ReplicaID: 1, Initialize: true})
	for _, kind := range changes {
		add(pb.ConfigChange{Type: kind, ReplicaID: uint64(joiner)})
	}
	return m
}
