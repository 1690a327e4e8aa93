// Auction shows a snapshot written with package canonical, a logger and metrics, and a service tested with servicetest.
// Each run makes the bids that it is given, and lists the open lots:
//
//	go run ./examples/auction "7 100" "3 40"
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func main() {
	if err := run(context.Background(), "auction-data", os.Args[1:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, bids []string, out io.Writer) (err error) {
	node, err := cluster.Start(ctx, cluster.Config{Dir: dir}, newAuction)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	session, err := client.Dial(ctx, node.ClientConfig())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, session.Close(ctx)) }()
	for _, bid := range bids {
		replies, err := session.Call(ctx, []byte(bid))
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\n", replies[0])
	}
	reader, err := client.NewReader(node.ClientConfig())
	if err != nil {
		return err
	}
	defer reader.Close()
	answer, err := reader.Query(ctx, nil)
	fmt.Fprintf(out, "%s", answer.Payload)
	return err
}
