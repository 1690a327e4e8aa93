package main

import (
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
)

// console prints a command's lines, and a progress bar below them if standard error is a terminal.
type console struct {
	stdout, stderr io.Writer
	printer        *message.Printer

	mu  sync.Mutex // The receiving goroutine draws the bar while the sending one prints.
	bar *progressbar.ProgressBar
}

func newConsole(cmd *cobra.Command) *console {
	return &console{stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr(), printer: message.NewPrinter(language.English)}
}

func (c *console) say(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear()
		defer func() { _ = c.bar.RenderBlank() }()
	}
	_, _ = c.printer.Fprintf(c.stdout, format+"\n", args...)
}

func (c *console) saySummary(s feed.Summary) {
	c.say("Orders: %d. Reports: %d. Trades: %d. Rejections: %d.", s.Orders, s.Reports, s.Trades, s.Rejections)
	if s.Elapsed > 0 {
		c.say("Throughput: %.0f orders/s over %s. Longest gap between reports: %s.",
			float64(s.Sent)/s.Elapsed.Seconds(), round(s.Elapsed), round(s.LongestGap))
	}
}

func round(d time.Duration) time.Duration {
	if d < time.Second {
		return d.Round(100 * time.Microsecond)
	}
	return d.Round(10 * time.Millisecond)
}

// showProgress returns a sink that also moves the bar, by the orders answered rather than those sent.
func (c *console) showProgress(sink feed.Sink, orders int) feed.Sink {
	if f, ok := c.stderr.(*os.File); !ok || !term.IsTerminal(int(f.Fd())) || orders == 0 {
		return sink
	}
	c.bar = progressbar.NewOptions(orders,
		progressbar.OptionSetWriter(c.stderr),
		progressbar.OptionSetDescription("orders"),
		progressbar.OptionShowCount(),
		progressbar.OptionFullWidth(),
		progressbar.OptionThrottle(50*time.Millisecond),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionClearOnFinish(),
	)
	return &progressSink{Sink: sink, console: c}
}

// hideProgress is for after the feed has ended.
func (c *console) hideProgress() {
	if c.bar != nil {
		_ = c.bar.Clear()
		c.bar = nil
	}
}

type progressSink struct {
	feed.Sink
	console *console
}

func (p *progressSink) Flush(progress feed.Progress) error {
	p.console.mu.Lock()
	_ = p.console.bar.Set(progress.Orders)
	p.console.mu.Unlock()
	return p.Sink.Flush(progress)
}
