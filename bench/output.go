package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/harness/report"
)

// reportFiles are the paths for a report's HTML and plots. An empty one is not written.
type reportFiles struct{ html, throughputSVG, percentileSVG string }

func (f *reportFiles) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.html, "html", "", "write a report with plots to `FILE`")
	cmd.Flags().StringVar(&f.throughputSVG, "svg", "", "write the plot of latency against throughput to `FILE`")
	cmd.Flags().StringVar(&f.percentileSVG, "percentile-svg", "", "write the plot of latency by percentile to `FILE`")
}

func (f *reportFiles) check(jsonPath string) error {
	return checkPaths(jsonPath, f.html, f.throughputSVG, f.percentileSVG)
}

func (f *reportFiles) write(cmd *cobra.Command, r *report.Report) error {
	return errors.Join(
		r.WriteTable(cmd.OutOrStdout()),
		writeFile(f.html, r.WriteHTML),
		writeFile(f.throughputSVG, r.WriteThroughputSVG),
		writeFile(f.percentileSVG, r.WritePercentileSVG),
	)
}

// checkPaths catches a mistyped path before minutes are spent on measuring.
func checkPaths(paths ...string) error {
	for _, path := range paths {
		if path == "" {
			continue
		}
		if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
			return fmt.Errorf("cannot write %s: there is no directory %s", path, filepath.Dir(path))
		}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return fmt.Errorf("cannot write %s: it is a directory", path)
		}
	}
	return nil
}

func writeFile(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(path, content.Bytes(), 0o644)
}

func writeJSON(path string, value any) error {
	return writeFile(path, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	})
}
