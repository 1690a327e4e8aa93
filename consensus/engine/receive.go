package engine

import (
	"fmt"

	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/consensus/transport"
)

// guardedTransport stops the node, and not the process, when a snapshot from the leader cannot be stored.
type guardedTransport struct {
	*transport.Transport
	engine *Engine
}

func (t guardedTransport) Create(c config.NodeHostConfig, onMessages raftio.MessageHandler, onChunk raftio.ChunkHandler) raftio.ITransport {
	return t.Transport.Create(c, onMessages, func(chunk pb.Chunk) bool {
		defer func() {
			if value := recover(); value != nil {
				t.engine.fail(fmt.Errorf("storing the leader's snapshot in %s: %v", t.engine.config.Dir, value))
			}
		}()
		return onChunk(chunk)
	})
}
