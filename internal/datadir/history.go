package datadir

import (
	"io"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/service"
)

// history is the one that the last committed entry belongs to. Only an agent knows that, so it runs one from the newest image,
// around a service that does nothing.
func (v *View) history() (lockstep.History, error) {
	var from lockstep.Position
	if images := v.Images.List(); len(images) > 0 {
		from = images[0].Position
	}
	link, source := control.NewLink(), &viewSource{View: v, allowed: from}
	agent := service.NewAgent(service.AgentConfig{
		Cluster: v.Cluster(), Log: source, Images: source, Streams: stream.Discard{}, Link: link, Quarantine: v.Quarantine,
		Factory: func() service.ClusteredService { return inert{} },
	})
	for ; source.allowed <= max(from, v.Committed); source.allowed++ {
		// After the first, this only has the agent go on past a shutdown.
		link.Commands <- control.JoinLog{Image: from}
		if _, err := agent.DoWork(); err != nil {
			return lockstep.History{}, err
		}
		for len(link.Events) > 0 {
			<-link.Events
		}
	}
	return link.Progress().History, nil
}

// viewSource is an agent's log and images.
type viewSource struct {
	*View
	allowed lockstep.Position
}

func (s *viewSource) CommitPosition() lockstep.Position { return s.allowed }
func (*viewSource) Committed() <-chan struct{}          { return nil }

func (s *viewSource) Read(position lockstep.Position) (control.Entry, bool, error) {
	entry, err := s.View.Read(position)
	return entry, err == nil, err
}

func (s *viewSource) Open(position lockstep.Position) (io.ReadCloser, error) {
	return s.Images.Open(position)
}

func (*viewSource) Save(lockstep.Position, func(io.Writer) error) error { return nil }
