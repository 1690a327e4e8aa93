package cluster

import (
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/service"
)

// leastHookWait is how long a node that stops waits for a running hook, however short its StallTimeout.
const leastHookWait = 5 * time.Second

// startAgent runs the service on a goroutine of its own.
func (n *Node) startAgent(factory func() service.ClusteredService, link *control.Link) {
	records := n.dir.Records()
	agent := service.NewAgent(service.AgentConfig{
		Cluster: n.dir.Identity.ClusterID(), Member: n.config.ID, Factory: factory, Log: engine.NewReader(n.log), Images: n.images, Streams: n.streams, Link: link,
		Quarantine: records.Quarantine(), NoteAppVersion: records.NoteAppVersion, Spin: n.config.Spin,
	})
	go func() {
		defer close(n.agentDone)
		n.agentErr = errors.New("a hook ended the service's goroutine") // this stays if a hook calls runtime.Goexit
		n.agentErr = n.explainImageError(agent.Run())
	}()
}

// awaitAgent waits for an agent that has been told to stop. It takes the cause of the stop, and returns it with the
// agent's own failure, if any.
func (n *Node) awaitAgent(cause error) error {
	wait := max(n.config.StallTimeout, leastHookWait)
	select {
	case <-n.agentDone:
		return errors.Join(n.notePanic(n.agentErr), cause)
	case <-time.After(wait):
		return errors.Join(cause, fmt.Errorf("a hook of the service did not return within %v, and is left running", wait))
	}
}

// notePanic records the call in which a hook has panicked, for Quarantine. It passes on any other error unchanged.
func (n *Node) notePanic(err error) error {
	p, ok := errors.AsType[*service.PanicError](err)
	if !ok || p.Hook == "" {
		return err
	}
	return errors.Join(fmt.Errorf("%w\nnext step: every replica stops there. Start a build that handles it, "+
		"or have each member skip it with \"lockstep quarantine\"", err), n.dir.Records().NotePoison(p))
}

// explainImageError names the file of an image that could not be loaded. It passes on any other error unchanged.
func (n *Node) explainImageError(err error) error {
	if bad, ok := errors.AsType[*service.ImageError](err); ok && errors.Is(err, image.ErrVersion) {
		return fmt.Errorf("%s: %w", n.images.Path(bad.Position), err)
	} else if ok && !errors.Is(err, disk.ErrFailed) {
		return fmt.Errorf("%w; fix the service, or move %s away to start from the image before it", err, n.images.Path(bad.Position))
	}
	return err
}
