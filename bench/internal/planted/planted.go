// Package planted holds services with one bug each. Its test runs Lockstep's four tools on them, and holds
// the table in docs/determinism.md to what they find.
package planted

import (
	"fmt"
	"io"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/canonical"
)

// FeeVariable is the environment variable that one of the services reads.
const FeeVariable = "PLANTED_FEE"

// Sound names the service that has no bug.
const Sound = "sound"

// Factories returns every service by the name of its type. One of them reads the file.
func Factories(feeFile string) map[string]func() service.ClusteredService {
	return map[string]func() service.ClusteredService{
		Sound:              func() service.ClusteredService { return &sound{} },
		"wallClock":        func() service.ClusteredService { return &wallClock{} },
		"localZone":        func() service.ClusteredService { return &localZone{} },
		"unseeded":         func() service.ClusteredService { return &unseeded{} },
		"mapOrder":         func() service.ClusteredService { return &mapOrder{} },
		"sortTies":         func() service.ClusteredService { return &sortTies{} },
		"goroutines":       func() service.ClusteredService { return &goroutines{} },
		"selects":          func() service.ClusteredService { return &selects{} },
		"readsFile":        func() service.ClusteredService { return &readsFile{path: feeFile} },
		"readsEnvironment": func() service.ClusteredService { return &readsEnvironment{} },
		"packageVariable":  func() service.ClusteredService { return &packageVariable{} },
		"gobSnapshot":      func() service.ClusteredService { return &gobSnapshot{} },
		"keepsMessage":     func() service.ClusteredService { return &keepsMessage{} },
		"fusedFloat":       func() service.ClusteredService { return &fusedFloat{} },
		"countsQueries":    func() service.ClusteredService { return &countsQueries{} },
		"drainsOnSnapshot": func() service.ClusteredService { return &drainsOnSnapshot{} },
		"missingField":     func() service.ClusteredService { return &missingField{} },
		"panicsAfterLoad":  func() service.ClusteredService { return &panicsAfterLoad{} },
	}
}

// sound counts messages. The others embed it, and replace a hook or two.
type sound struct {
	service.Base
	cluster service.Cluster
	state   struct {
		Count  int
		Last   []byte
		Orders []string
	}
}

func (s *sound) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	s.cluster = c
	return canonical.Read(snapshot, &s.state)
}

func (s *sound) OnTakeSnapshot(w io.Writer) error { return canonical.Write(w, &s.state) }

func (s *sound) OnSessionMessage(session *service.ClientSession, _ []byte) {
	s.state.Count++
	session.Offer(fmt.Append(nil, s.state.Count, s.cluster.Time(), s.cluster.Rand().Uint64()))
}

func (s *sound) OnQuery(service.Query) (service.Answer, error) {
	return service.Answer{Payload: fmt.Append(nil, s.state.Count)}, nil
}

// balances has so many accounts that two replicas will not meet them in one order by luck.
func balances() map[int]int {
	m := map[int]int{}
	for account := range 100 {
		m[account] = account % 2
	}
	return m
}
