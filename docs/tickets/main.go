// Tickets runs a node or a client.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func main() {
	path := flag.String("config", "", "a node's or a client's config")
	count := flag.Int("buy", 0, "be a client, and buy this many tickets")
	flag.Parse()
	if *count > 0 {
		buy(context.Background(), *path, *count)
	} else {
		serve(context.Background(), *path)
	}
}

func serve(ctx context.Context, path string) {
	config, err := cluster.LoadConfig(path)
	check(err)
	node, err := cluster.Start(ctx, config, newTickets)
	check(err)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	select {
	case <-signals:
	case <-node.Done():
	}
	err = node.Shutdown(ctx)
	check(cmp.Or(node.Err(), err))
}

func buy(ctx context.Context, path string, count int) {
	config, err := client.LoadConfig(path)
	check(err)
	session, err := client.Dial(ctx, config)
	check(err)
	for range count {
		replies, err := session.Call(ctx, []byte("one ticket"))
		check(err)
		fmt.Printf("%s ", replies[0])
		time.Sleep(200 * time.Millisecond)
	}
	fmt.Println()
	check(session.Close(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
