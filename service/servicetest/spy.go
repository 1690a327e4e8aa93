package servicetest

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
)

// spy stands between the agent and the service, to lend it messages and to note what it does. Replies
// do not pass through here: they are read from the outboxes.
type spy struct {
	service.ClusteredService
	in *instance
}

func (s *spy) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	return s.ClusteredService.OnStart(spyCluster{c, s.in}, snapshot)
}

func (s *spy) OnSessionMessage(session *service.ClientSession, msg []byte) {
	s.in.lend("OnSessionMessage", msg, func(lent []byte) { s.ClusteredService.OnSessionMessage(session, lent) })
}

func (s *spy) OnSelfMessage(msg []byte) {
	s.in.lend("OnSelfMessage", msg, s.ClusteredService.OnSelfMessage)
}

func (s *spy) OnQuery(q service.Query) (answer service.Answer, err error) {
	s.in.lend("OnQuery", q.Request, func(lent []byte) {
		q.Request = lent
		answer, err = s.ClusteredService.OnQuery(q)
		// The answer may be made of the request, and the agent copies it only after the overwriting.
		answer.Payload = append([]byte(nil), answer.Payload...)
	})
	return answer, err
}

func (s *spy) OnSessionClose(session *service.ClientSession, reason service.CloseReason) {
	s.in.note(nil, "saw session %d end: %v", session.ID(), reason)
	s.ClusteredService.OnSessionClose(session, reason)
}

type spyCluster struct {
	service.Cluster
	in *instance
}

func (c spyCluster) ScheduleTimer(t service.Timer) error {
	c.in.note(nil, "scheduled timer %d of kind %d for %s", t.ID, t.Kind, t.Deadline.UTC().Format(time.RFC3339Nano))
	return c.Cluster.ScheduleTimer(t)
}

func (c spyCluster) CancelTimer(kind uint32, id uint64) bool {
	cancelled := c.Cluster.CancelTimer(kind, id)
	if cancelled {
		what := fmt.Sprintf("cancelled timer %d of kind %d", id, kind)
		c.in.noteIn(what, nil, what)
	}
	return cancelled
}

func (c spyCluster) Publish(stream string, msg []byte) error {
	what := fmt.Sprintf("published to %q", stream)
	c.in.noteIn(what, msg, what)
	return c.Cluster.Publish(stream, msg)
}

func (c spyCluster) Offer(msg []byte) error {
	c.in.note(msg, "offered itself")
	return c.Cluster.Offer(msg)
}
