package engine

import (
	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/raftio"

	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// registry keeps addresses out of Raft. A member resolves to its id, and the transport looks up the
// address each time it dials.
type registry struct{}

func (r registry) Create(string, uint64, config.TargetValidator) (raftio.INodeRegistry, error) {
	return r, nil
}

func (registry) Resolve(_, replica uint64) (address, key string, err error) {
	target := transport.Target(ids.Replica(replica))
	return target, target, nil
}

func (registry) Add(_, _ uint64, _ string) {}
func (registry) Remove(_, _ uint64)        {}
func (registry) RemoveShard(uint64)        {}
func (registry) Close() error              { return nil }
