package clustertest_test

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

// alarm rings a session a minute after its message.
type alarm struct {
	service.Base
	cluster service.Cluster
}

func (a *alarm) OnStart(c service.Cluster, _ *service.Snapshot) error {
	a.cluster = c
	return nil
}

func (a *alarm) OnTakeSnapshot(io.Writer) error { return nil }

func (a *alarm) OnSessionMessage(s *service.ClientSession, _ []byte) {
	if err := a.cluster.ScheduleTimer(service.Timer{ID: uint64(s.ID()), Deadline: a.cluster.Time().Add(time.Minute)}); err != nil {
		s.Close(1, err.Error())
	}
}

func (a *alarm) OnTimerEvent(t service.Timer) {
	if s := a.cluster.Session(service.SessionID(t.ID)); s != nil {
		s.Offer([]byte("ring"))
	}
}

// The minute and the election pass in simulated time.
func TestATimerOutlivesTheLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clustertest.Start(t, func() service.ClusteredService { return new(alarm) }, clustertest.Options{Simulate: true})
		session, start := c.Dial(), time.Now()
		if _, err := session.Call(t.Context(), []byte("wake me")); err != nil {
			t.Fatal(err)
		}

		c.Stop(c.Leader())

		reply, err := session.Receive(t.Context())
		if err != nil || string(reply.Payload) != "ring" {
			t.Fatalf("got %q, %v", reply.Payload, err)
		}
		if waited := time.Since(start).Round(time.Second); waited != time.Minute {
			t.Fatalf("it rang after %v", waited)
		}
	})
}
