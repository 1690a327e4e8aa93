package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/tools/go/analysis/unitchecker"

	"github.com/lockstep-rsm/lockstep/internal/vet"
)

func vetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "vet [PACKAGES]",
		Short: "Find code in a service that may act differently on different replicas",
		Long: `Follows the calls from every hook of every ClusteredService in PACKAGES (by default ./...), and reports
clocks, randomness, map order, goroutines, I/O and the like. It exits with 3 if it finds any.

To accept a finding, put "//lockstep:ignore REASON" on or above its line.
It also runs as: go vet -vettool=$(which lockstep) PACKAGES`,
		Example: "  lockstep vet ./...",
		RunE: func(command *cobra.Command, patterns []string) error {
			if len(patterns) == 0 {
				patterns = []string{"./..."}
			}
			dir, err := os.Getwd()
			if err != nil {
				return err
			}
			report, err := vet.Check(command.Context(), dir, patterns...)
			if err != nil {
				return err
			}
			for _, f := range report.Findings {
				if name, err := filepath.Rel(dir, f.Position.Filename); err == nil && filepath.IsLocal(name) {
					f.Position.Filename = name
				}
				fmt.Fprintln(command.OutOrStdout(), f)
			}
			services := strings.Join(report.Services, ", ")
			if len(report.Findings) > 0 {
				return finding{fmt.Errorf("%s in %s", counted(len(report.Findings), "finding"), services)}
			}
			fmt.Fprintln(command.OutOrStdout(), "no findings in", services)
			return nil
		},
	}
}

// serveGoVet does not return if the go command started this process as its vet tool. That asks for -V=full, then for
// -flags, and then passes flags and the name of a file like vet.cfg.
func serveGoVet(args []string) {
	if len(args) == 0 {
		return
	}
	first, last := args[0], args[len(args)-1]
	if first == "-V=full" || first == "-flags" || filepath.Base(last) == "vet.cfg" && (len(args) == 1 || strings.HasPrefix(first, "-")) {
		unitchecker.Main(vet.Analyzer)
	}
}
