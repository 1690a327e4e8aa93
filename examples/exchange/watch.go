package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/depth"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

const (
	frameInterval = 100 * time.Millisecond

	// The screen is the terminal's other one, with no cursor, where long lines are cut rather than wrapped.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	toTop       = "\x1b[H"
	clearLine   = "\x1b[K"
	clearBelow  = "\x1b[J"
)

func watchCommand() *cobra.Command {
	var (
		configPath, instrument string
		levels                 int
	)
	cmd := &cobra.Command{
		Use:   "watch --config FILE [--instrument SYMBOL] [--levels N]",
		Short: "Show the live book and its trades; away from a terminal, print the book once",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			symbol, err := trading.ParseSymbol(instrument)
			if err != nil {
				return fmt.Errorf("--instrument: %w", err)
			}
			if levels < 1 {
				return fmt.Errorf("--levels is %d; give 1 or more", levels)
			}
			config, err := client.LoadConfig(configPath)
			if err != nil {
				return err
			}
			mirror, err := depth.Join(cmd.Context(), config, symbol)
			if err != nil {
				return err
			}
			defer mirror.Close()
			picture := view{symbol: symbol, levels: levels}
			terminal, ok := cmd.OutOrStdout().(*os.File)
			if !ok || !term.IsTerminal(int(terminal.Fd())) || os.Getenv("TERM") == "dumb" {
				_, err := fmt.Fprintln(cmd.OutOrStdout(), strings.Join(picture.lines(mirror), "\n"))
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return watch(ctx, terminal, picture, mirror)
		},
	}
	requireClientConfig(cmd, &configPath)
	cmd.Flags().StringVar(&instrument, "instrument", trading.Demo.String(), "the `SYMBOL` of the book")
	cmd.Flags().IntVar(&levels, "levels", 10, "show up to `N` prices on each side")
	return cmd
}

// watch applies every event, and draws only now and then.
func watch(ctx context.Context, terminal *os.File, picture view, mirror *depth.Mirror) error {
	fmt.Fprint(terminal, enterScreen)
	defer fmt.Fprint(terminal, leaveScreen)
	picture.colour = os.Getenv("NO_COLOR") == ""
	for ctx.Err() == nil {
		picture.width, picture.height, _ = term.GetSize(int(terminal.Fd()))
		if _, err := io.WriteString(terminal, toTop+clearLine+strings.Join(picture.lines(mirror), "\n"+clearLine)+clearBelow); err != nil {
			return err
		}
		if err := updateFor(ctx, mirror, frameInterval); err != nil {
			return err
		}
	}
	return nil
}

func updateFor(ctx context.Context, mirror *depth.Mirror, interval time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, interval)
	defer cancel()
	for ctx.Err() == nil {
		if err := mirror.Update(ctx); err != nil && !errors.Is(err, ctx.Err()) {
			return err
		}
	}
	return nil
}
