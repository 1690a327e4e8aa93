package cluster_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

// reminder answers each message at once, and again when a timer fires. It has no state of its own:
// sessions and timers are in the snapshot without its help.
type reminder struct {
	service.Base
	cluster service.Cluster
}

func (r *reminder) OnStart(c service.Cluster, _ *service.Snapshot) error {
	r.cluster = c
	return nil
}

func (r *reminder) OnSessionMessage(s *service.ClientSession, msg []byte) {
	s.Offer(bytes.ToUpper(msg))
	timer := service.Timer{ID: uint64(s.ID()), Deadline: r.cluster.Time().Add(time.Millisecond)}
	if err := r.cluster.ScheduleTimer(timer); err != nil {
		s.Close(1, err.Error())
	}
}

func (r *reminder) OnTimerEvent(t service.Timer) {
	if s := r.cluster.Session(service.SessionID(t.ID)); s != nil {
		s.Offer([]byte("time is up"))
	}
}

func (r *reminder) OnTakeSnapshot(io.Writer) error { return nil }

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "reminder")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	node, err := cluster.Start(ctx, cluster.Config{Dir: dir}, func() service.ClusteredService { return &reminder{} })
	if err != nil {
		panic(err)
	}
	defer node.Close()

	session, err := client.Dial(ctx, node.ClientConfig())
	if err != nil {
		panic(err)
	}
	defer session.Close(ctx)
	replies, err := session.Call(ctx, []byte("hello"))
	fmt.Printf("%s %v\n", replies, err)
	reply, err := session.Receive(ctx)
	fmt.Printf("%s %v\n", reply.Payload, err)
	// Output:
	// [HELLO] <nil>
	// time is up <nil>
}
