// Harness is the program that .ci/release builds twice: against a release, and against this checkout. The release's build
// is the client and gives the verdict, and either may be a node. So it may use only the API that the two share.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const usage = `usage: harness clients|members|fixture -dir DIR -lockstep PROGRAM [-present PROGRAM] [-out FILE]
       harness init DIR
       harness node [-clock-offset DURATION] [-segment-bytes N] CONFIG`

// scenarioTimeout bounds each scenario, which takes some seconds on an idle machine.
const scenarioTimeout = 45 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) < 2 {
		return errors.New(usage)
	}
	switch args[0] {
	case "node":
		return runNode(ctx, args[1:])
	case "init":
		return initCluster(args[1])
	}
	scenario := map[string]func(*rig){"clients": releasedClient, "members": mixedMembers, "fixture": writeFixture}[args[0]]
	if scenario == nil {
		return errors.New(usage)
	}
	released, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, scenarioTimeout)
	defer cancel()
	r := &rig{ctx: ctx, released: released}
	flags := flag.NewFlagSet(args[0], flag.ContinueOnError)
	flags.StringVar(&r.root, "dir", "", "a new directory to work in")
	flags.StringVar(&r.command, "lockstep", "", "the release's lockstep command")
	flags.StringVar(&r.present, "present", "", "this program, built against the checkout")
	flags.StringVar(&r.out, "out", "", "the archive that fixture writes")
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	return r.play(scenario)
}
