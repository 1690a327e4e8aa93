package main

import (
	"context"
	"flag"
	"io"
	"os"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/internal/releasetests/ledger"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

func initCluster(dir string) error {
	_, err := cluster.Init(dir, len(memberIDs))
	return err
}

// runNode runs until a signal, or until its standard input ends, so that it cannot outlive the scenario.
func runNode(ctx context.Context, args []string) error {
	env := environment.From(ctx)
	flags := flag.NewFlagSet("node", flag.ContinueOnError)
	offset := flags.Duration("clock-offset", 0, "added to the node's clock")
	flags.Int64Var(&env.SegmentBytes, "segment-bytes", 0, "the size of a log segment")
	if err := flags.Parse(args); err != nil {
		return err
	}
	config, err := cluster.LoadConfig(flags.Arg(0))
	if err != nil {
		return err
	}
	setClock(&config, &env, func() time.Time { return time.Now().Add(*offset) })
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // an error is an end too
		os.Exit(1)
	}()
	if flags.NFlag() > 0 {
		ctx = environment.With(ctx, env)
	}
	node, err := cluster.Start(ctx, config, ledger.New)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-node.Done():
	}
	return node.Shutdown(context.WithoutCancel(ctx))
}
