package engine

import (
	"errors"

	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/raftio"
)

// registry keeps addresses out of Raft. The transport looks up a member's address each time it dials.
//
// The engine sends a step's messages itself. So no member resolves, and dragonboat gives up its own copy of a message before
// it has woken a goroutine for it. For a snapshot it then tells Raft that the transfer has failed, and Raft offers it again.
type registry struct{}

var errSentByEngine = errors.New("the engine sends this message")

func (r registry) Create(string, uint64, config.TargetValidator) (raftio.INodeRegistry, error) {
	return r, nil
}

func (registry) Resolve(_, _ uint64) (address, key string, err error) { return "", "", errSentByEngine }

func (registry) Add(_, _ uint64, _ string) {}
func (registry) Remove(_, _ uint64)        {}
func (registry) RemoveShard(uint64)        {}
func (registry) Close() error              { return nil }
