package engine

import (
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

// trusting is a Guard that forbids nothing, and keeps any ban.
type trusting struct{ ban atomic.Pointer[members.Ban] }

func (*trusting) Begin(members.Raft) error                   { return nil }
func (*trusting) MembershipChanged(members.Membership)       {}
func (*trusting) Appended(log.End) error                     { return nil }
func (*trusting) Committed(members.Point)                    {}
func (*trusting) InDoubt() bool                              { return false }
func (*trusting) AskedForPreVote(ids.Replica)                {}
func (*trusting) CountVote(vote members.Vote) []members.Vote { return []members.Vote{vote} }
func (*trusting) MayFollow(ids.Term) bool                    { return true }
func (g *trusting) Ban(ban members.Ban)                      { g.ban.Store(&ban) }

// unheard is a failure that only keeps its error.
func unheard() *failure { return newFailure(func() {}, func(error) {}) }
