package datadir

import (
	"bytes"
	"errors"
	"io"
	"math"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/service"
)

// Agent is a real agent that has loaded an image, around a service that does nothing. So a tool accepts, and
// sees, just what a node does.
type Agent struct {
	Header   image.Header
	Progress control.Progress
	// Heads has the number of each stream's last event.
	Heads map[string]uint64

	agent *service.ClusteredServiceAgent
	link  *control.Link
}

// LoadAgent reads an image to its end.
func LoadAgent(from io.Reader) (*Agent, error) {
	var start bytes.Buffer
	in, err := image.NewReader(io.TeeReader(from, &start))
	if err != nil {
		return nil, err
	}
	if in.Header.Position == 0 {
		return nil, errors.New("the image is at position 0")
	}
	a := &Agent{Header: in.Header, link: control.NewLink()}
	a.agent = service.NewAgent(service.AgentConfig{
		Cluster: in.Header.Cluster, Log: noLog{}, Images: oneImage{io.MultiReader(&start, from)}, Streams: headsNote{agent: a}, Link: a.link,
		Factory: func() service.ClusteredService { return inert{} },
	})
	err = a.Do(control.JoinLog{Image: in.Header.Position})
	a.Progress = a.link.Progress()
	return a, err
}

// Fence is that after the image.
func (a *Agent) Fence() batch.Fence {
	return batch.Fence{Term: a.Progress.Term, Next: a.Progress.NextBatch}
}

// Do has the agent carry out a command.
func (a *Agent) Do(c control.Command) error {
	a.link.Commands <- c
	_, err := a.agent.DoWork()
	return err
}

type inert struct{ service.Base }

func (inert) AppVersions() (oldest, newest uint32)             { return 1, math.MaxUint32 }
func (inert) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (inert) OnSessionMessage(*service.ClientSession, []byte)  {}
func (inert) OnTakeSnapshot(io.Writer) error                   { return errors.ErrUnsupported }

type noLog struct{}

func (noLog) CommitPosition() lockstep.Position { return 0 }
func (noLog) Committed() <-chan struct{}        { return nil }
func (noLog) Read(lockstep.Position) (control.Entry, bool, error) {
	return control.Entry{}, false, errors.ErrUnsupported
}

type oneImage struct{ io.Reader }

func (o oneImage) Open(lockstep.Position) (io.ReadCloser, error)     { return io.NopCloser(o), nil }
func (oneImage) Save(lockstep.Position, func(io.Writer) error) error { return errors.ErrUnsupported }

type headsNote struct {
	stream.Discard
	agent *Agent
}

func (h headsNote) Join(_ lockstep.Position, _ int64, heads map[string]uint64) lockstep.Position {
	h.agent.Heads = heads
	return 0
}
