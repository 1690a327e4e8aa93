package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/reportfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// files is the input and the output of send and run.
type files struct {
	orders, reports string
}

func (f *files) addFlags(cmd *cobra.Command) {
	requireFile(cmd, &f.orders, "orders", "the CSV `FILE` of orders to send, plain or gzipped")
	requireFile(cmd, &f.reports, "reports", "the CSV `FILE` of reports to write")
}

// loadOrders reads the whole file, because an order cannot be taken back when a later row turns out bad.
func (f *files) loadOrders() ([]trading.Order, error) {
	if err := f.refuseToOverwrite("--orders", f.orders); err != nil {
		return nil, err
	}
	return orderfile.Load(f.orders)
}

func (f *files) refuseToOverwrite(flag, path string) error {
	input, inputErr := os.Stat(path)
	output, outputErr := os.Stat(f.reports)
	if inputErr == nil && outputErr == nil && input.Mode().IsRegular() && os.SameFile(input, output) {
		return fmt.Errorf("--reports %q is the same file as %s, and would overwrite it", f.reports, flag)
	}
	return nil
}

// writeReports replaces the reports file with what stream gives its sink. Call it only once the cluster
// answers, so that a run which cannot begin leaves the last one's reports alone.
func (f *files) writeReports(orders []trading.Order, stream func(feed.Sink) error) error {
	file, err := os.OpenFile(f.reports, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return fmt.Errorf("reports: %w", err)
	}
	writer := reportfile.NewWriter(file, orders)
	writer.WriteHeader()
	// Flushing the header finds a full disk before any order is sent.
	err = writer.Flush()
	if err == nil {
		err = stream(fileSink{writer})
	}
	return cmp.Or(err, writer.Flush(), file.Close())
}

type fileSink struct{ *reportfile.Writer }

func (s fileSink) Flush(feed.Progress) error { return s.Writer.Flush() }
