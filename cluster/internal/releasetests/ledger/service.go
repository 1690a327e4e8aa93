package ledger

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
)

// The streams. Totals has an event for each addition. Journal has two for each line of State.Journal.
const (
	Totals  = "totals"
	Journal = "audit/journal"
)

// The queries, which are answered in JSON.
const (
	QueryState = "state"
	QueryFired = "fired"
)

// State is all of the service's state that the passing of time does not change.
type State struct {
	Total   int
	Journal []string
}

// Service keeps a total. Each of its messages but the last has one reply:
//
//	add N              adds to the total, and replies with it
//	later N            adds through a message to itself, and replies "ok"
//	timer ID DURATION  schedules a timer, and replies "ok"
//	cancel ID          cancels a timer, and replies whether there was one
//	poison             panics
type Service struct {
	service.Base `json:"-"`
	State        State
	// Fired has the ids of the timers that have fired, in order.
	Fired   []uint64
	cluster service.Cluster
}

// New is the service's factory.
func New() service.ClusteredService { return &Service{} }

// OnStart loads the snapshot, if there is one.
func (s *Service) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	s.cluster = c
	if snapshot == nil {
		return nil
	}
	return json.NewDecoder(snapshot).Decode(s)
}

// OnTakeSnapshot writes JSON.
func (s *Service) OnTakeSnapshot(w io.Writer) error { return json.NewEncoder(w).Encode(s) }

// OnSessionMessage carries out a message. It panics at one that it does not know.
func (s *Service) OnSessionMessage(from *service.ClientSession, msg []byte) {
	reply := "ok"
	switch words := strings.Fields(string(msg)); words[0] {
	case "add":
		s.add(number(words[1]))
		reply = strconv.Itoa(s.State.Total)
	case "later":
		must(s.cluster.Offer([]byte(words[1])))
	case "timer":
		delay, err := time.ParseDuration(words[2])
		must(err)
		must(s.cluster.ScheduleTimer(service.Timer{ID: uint64(number(words[1])), Deadline: s.cluster.Time().Add(delay)}))
	case "cancel":
		reply = strconv.FormatBool(s.cluster.CancelTimer(0, uint64(number(words[1]))))
	default:
		panic(string(msg))
	}
	from.Offer([]byte(reply))
}

// OnSelfMessage makes the addition of a "later".
func (s *Service) OnSelfMessage(msg []byte) { s.add(number(string(msg))) }

// OnTimerEvent leaves State alone, since a fixture's timer may be overdue when it is opened.
func (s *Service) OnTimerEvent(t service.Timer) { s.Fired = append(s.Fired, t.ID) }

// OnSessionClose notes a quarantine. Other closes depend on timing.
func (s *Service) OnSessionClose(session *service.ClientSession, reason service.CloseReason) {
	if reason.Cause == service.Quarantined {
		s.note(fmt.Sprintf("session %d quarantined", session.ID()))
	}
}

// OnConfigChange notes the change.
func (s *Service) OnConfigChange(c service.ConfigChange) {
	s.note(fmt.Sprintf("config %s=%q deleted=%t", c.Name, c.Text, c.Deleted))
}

// OnQuery answers QueryFired, and takes anything else for QueryState.
func (s *Service) OnQuery(q service.Query) (service.Answer, error) {
	var answer any = s.State
	if string(q.Request) == QueryFired {
		answer = s.Fired
	}
	payload, err := json.Marshal(answer)
	return service.Answer{Payload: payload, Streams: []string{Totals, Journal}}, err
}

// add draws a number, so that the state depends on the random source too.
func (s *Service) add(n int) {
	s.State.Total += n
	must(s.cluster.Publish(Totals, []byte(strconv.Itoa(s.State.Total))))
	s.note(fmt.Sprintf("add %d, draw %d", n, s.cluster.Rand().Uint64()%1000))
}

func (s *Service) note(line string) {
	s.State.Journal = append(s.State.Journal, line)
	must(s.cluster.Publish(Journal, []byte(strconv.Itoa(len(s.State.Journal)))))
	must(s.cluster.Publish(Journal, []byte(line)))
}

func number(text string) int {
	n, err := strconv.Atoi(text)
	must(err)
	return n
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
