package cluster

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/internal/servicelog"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// leastHookWait is how long a node that stops waits for a running hook, however short its StallTimeout.
const leastHookWait = 5 * time.Second

var errHookLeftRunning = errors.New("is left running")

// startAgent runs the service on a goroutine of its own. That goroutine may outlive the node, so all that it can write
// to must refuse it from then on: the store, the streams, the votes and its log do once they are closed, and images pass the gate.
func (n *nodeRun) startAgent(factory func() service.ClusteredService, link *control.Link) {
	records := n.dir.Records()
	n.serviceLog = servicelog.Start(servicelog.Config{
		Logger: n.monitor.ServiceLogger(), FS: n.snapshotFS(), Path: n.dir.Layout.InStore(datadir.LinesFile), Boot: n.env.Boot,
		InDoubt: n.path.replica.Members.InDoubt(), HasLed: n.path.view.HasLed, Applied: func() service.LogPosition { return link.Progress().Applied },
	})
	agent := service.NewAgent(service.AgentConfig{
		Cluster: n.dir.Identity.ClusterID(), Member: n.config.ID, Factory: factory, Log: engine.NewReader(n.log), Images: gatedImages{n.images, &n.imageGate}, Streams: n.streams, Link: link,
		Quarantine: records.Quarantine(), NoteAppVersion: records.NoteAppVersion, Observer: n.serviceLog, Metrics: n.monitor.ServiceMetrics(n.serviceLog.Warn),
	})
	go func() {
		defer close(n.agentDone)
		n.agentErr = errors.New("a hook ended the service's goroutine") // this stays if a hook calls runtime.Goexit
		n.agentErr = n.explainImageError(agent.Run())
	}()
}

// gatedImages is the agent's view of the node's images.
type gatedImages struct {
	images *snapshot.Store
	gate   *datadir.ImageGate
}

func (g gatedImages) Open(position service.LogPosition) (io.ReadCloser, error) {
	return g.images.Open(position)
}

func (g gatedImages) Save(position service.LogPosition, write func(io.Writer) error) error {
	return g.gate.Save(func(content func(io.Writer) error) error { return g.images.Save(position, content) }, write)
}

// saveEvidenceImage is called on the agent's goroutine, if this replica has diverged.
func (n *nodeRun) saveEvidenceImage(write func(io.Writer) error) {
	if err := n.imageGate.Save(n.evidence().SaveImage, write); err != nil {
		n.config.Logger.Warn("cannot keep the state as evidence of a divergence", "error", err)
	}
}

// awaitAgent waits for an agent that has been told to stop, and then keeps it from writing images. It takes the cause
// of the stop, and returns it with the agent's own failure, if any.
func (n *nodeRun) awaitAgent(cause error) error {
	defer n.serviceLog.Close()
	defer n.imageGate.Close()
	limit := max(n.config.StallTimeout, leastHookWait)
	ended := n.agentEndsWithin(limit)
	if longer := core.Patience(n.config.StallTimeout, true); !ended && longer > limit && n.imageGate.Busy() {
		ended, limit = n.agentEndsWithin(longer-limit), longer
	}
	if !ended {
		return errors.Join(cause, fmt.Errorf("a hook of the service did not return within %v, and %w", limit, errHookLeftRunning))
	}
	return errors.Join(n.notePanic(n.agentErr), cause)
}

func (n *nodeRun) agentEndsWithin(limit time.Duration) bool {
	select {
	case <-n.agentDone:
		return true
	case <-time.After(limit):
		return false
	}
}

// notePanic records the call in which a hook has panicked, for Quarantine. It passes on any other error unchanged.
func (n *nodeRun) notePanic(err error) error {
	p, ok := errors.AsType[*service.PanicError](err)
	if !ok || p.Hook == "" {
		return err
	}
	return errors.Join(fmt.Errorf("%w\nnext step: every replica stops there. Start a build that handles it, "+
		"or have each member skip it with \"lockstep quarantine\"", err), n.dir.Records().NotePoison(p))
}

// explainImageError names the file of an image that could not be loaded. It passes on any other error unchanged.
func (n *nodeRun) explainImageError(err error) error {
	if bad, ok := errors.AsType[*service.ImageError](err); ok && errors.Is(err, image.ErrVersion) {
		return fmt.Errorf("%s: %w", n.images.Path(bad.Position), err)
	} else if ok && !errors.Is(err, disk.ErrFailed) {
		return fmt.Errorf("%w; fix the service, or move %s away to start from the image before it", err, n.images.Path(bad.Position))
	}
	return err
}
