// Command exchange is a price-time-priority matching engine, replicated by Lockstep.
//
// Read package engine first: it is the service, and package venue has its rules. node.go runs it.
// Its clients are packages feed and journal (a gateway), depth (market data) and dropcopy.
// docs/exchange.md describes the commands and their files.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	_ "github.com/lockstep-rsm/lockstep/cluster/bucket" // so that an archive may be an s3:// URL
)

func main() {
	if err := rootCommand().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "exchange:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "exchange",
		Short:             "A matching engine, replicated by Lockstep",
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(demoCommand(), runCommand(), nodeCommand(), sendCommand(), watchCommand(), balancesCommand(), dropCopyCommand(), replayCommand(), ordersCommand())
	return root
}

func requireFile(cmd *cobra.Command, path *string, name, usage string) {
	cmd.Flags().StringVar(path, name, "", usage)
	cobra.CheckErr(cmd.MarkFlagRequired(name))
}

func requireClientConfig(cmd *cobra.Command, path *string) {
	requireFile(cmd, path, "config", "the client's YAML `FILE`, as written by 'lockstep init'")
}

func timeFlag(cmd *cobra.Command, into *time.Time, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) (err error) {
		layout := time.RFC3339
		if len(text) == len(time.DateOnly) {
			layout = time.DateOnly
		}
		if *into, err = time.Parse(layout, text); err != nil {
			return errors.New("give a date, which means its start in UTC, or a time with a zone, such as 2026-03-02T14:03:07Z or 2026-03-02T09:03:07.25-05:00")
		}
		return nil
	})
}

// untilSignal returns a context that ends when the process is asked to stop. A command calls it once it
// has something to clean up; until then, a signal ends the process at once.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	// Otherwise a closed standard output would end the process in the middle of a write.
	signal.Ignore(syscall.SIGPIPE)
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	return signal.NotifyContext(ctx, signals...)
}
