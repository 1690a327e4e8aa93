package offline

import (
	"errors"
	"sync"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/service"
)

// State is the agent that a replay has left, which can still answer queries.
type State struct {
	mu     sync.Mutex
	agent  *service.ClusteredServiceAgent
	link   *control.Link
	result *ReplayResult
}

// Query calls OnQuery as for an admin.
func (s *State) Query(request []byte) (client.Answer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := &control.Query{Admin: true, Request: request, Answered: make(chan control.Answer, 1)}
	s.link.Queries <- q
	if _, err := s.agent.DoWork(); err != nil {
		return client.Answer{}, err
	} else if len(q.Answered) == 0 {
		return client.Answer{}, errors.New("the service had not begun by then")
	}
	a := <-q.Answered
	if a.Panic != "" {
		return client.Answer{}, errors.New("the service panicked: " + a.Panic)
	} else if a.Error != "" {
		return client.Answer{}, errors.New(a.Error)
	}
	answer := client.Answer{Payload: a.Payload, Position: a.Position, Time: s.result.Time, Cursors: map[string]lockstep.Cursor{}}
	for name, number := range a.Cursors {
		answer.Cursors[name] = lockstep.Cursor{Incarnation: uint64(s.link.Progress().History.Incarnation), Number: number}
	}
	return answer, nil
}
