// Counter is the smallest whole Lockstep program. Each run adds one to a count that is never lost.
package main

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

type counter struct {
	service.Base
	count uint64
}

func (c *counter) OnStart(_ service.Cluster, snapshot *service.Snapshot) (err error) {
	if snapshot != nil {
		_, err = fmt.Fscan(snapshot, &c.count)
	}
	return err
}

func (c *counter) OnSessionMessage(s *service.ClientSession, _ []byte) {
	c.count++
	s.Offer(fmt.Append(nil, c.count))
}

func (c *counter) OnTakeSnapshot(w io.Writer) error {
	_, err := fmt.Fprint(w, c.count)
	return err
}

func main() {
	ctx := context.Background()
	node, err := cluster.Start(ctx, cluster.Config{Dir: "counter-data"},
		func() service.ClusteredService { return &counter{} })
	check(err)
	session, err := client.Dial(ctx, node.ClientConfig())
	check(err)
	replies, err := session.Call(ctx, []byte("add one"))
	check(err)
	fmt.Printf("the count is %s\n", replies[0])
	check(session.Close(ctx))
	check(node.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
