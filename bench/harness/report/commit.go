package report

import (
	"os/exec"
	"runtime/debug"
	"strings"
)

// commit is that of the running program, with "-dirty" if it had changes, or empty if it is unknown. "go run"
// stamps none, but has built the program from the working directory.
func commit() string {
	var revision, dirty string
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			switch {
			case s.Key == "vcs.revision":
				revision = s.Value[:min(len(s.Value), 7)]
			case s.Key == "vcs.modified" && s.Value == "true":
				dirty = "-dirty"
			}
		}
	}
	if revision != "" {
		return revision + dirty
	}
	described, _ := exec.Command("git", "describe", "--always", "--dirty", "--exclude=*").Output() // outside a clone it is empty
	return strings.TrimSpace(string(described))
}
