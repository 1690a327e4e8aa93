// Package machine describes the computer that a benchmark ran on, and measures its floor: what the
// disk and the loopback interface take with no cluster in the way.
package machine

import (
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Description is what a reader needs to judge a figure.
type Description struct {
	CPU        string `json:"cpu"`
	Cores      int    `json:"cores"`
	Kernel     string `json:"kernel"`
	FileSystem string `json:"file_system"`
	Go         string `json:"go"`
	// Environment holds those of Go's runtime variables that are set. Node processes inherit them.
	Environment []string `json:"environment,omitempty"`
}

// Describe looks at this machine, and at the file system that holds dir.
func Describe(dir string) Description {
	d := Description{CPU: cpuModel(), Cores: runtime.NumCPU(), Kernel: runtime.GOOS, FileSystem: fileSystem(dir), Go: runtime.Version()}
	var name unix.Utsname
	if unix.Uname(&name) == nil {
		d.Kernel = unix.ByteSliceToString(name.Sysname[:]) + " " + unix.ByteSliceToString(name.Release[:])
	}
	for _, variable := range []string{"GOMAXPROCS", "GOGC", "GOMEMLIMIT", "GODEBUG"} {
		if value := os.Getenv(variable); value != "" {
			d.Environment = append(d.Environment, variable+"="+value)
		}
	}
	return d
}

func (d Description) String() string {
	parts := []string{d.CPU, fmt.Sprintf("%d cores", d.Cores), d.Kernel, d.FileSystem, d.Go}
	if inMemory(d.FileSystem) {
		parts[3] += " (in memory: fsync costs nothing)"
	}
	return strings.Join(append(parts, d.Environment...), ", ")
}

// DataDir is a directory for temporary files that is on a disk, if one of the usual places is.
func DataDir() string {
	cache, _ := os.UserCacheDir()
	for _, dir := range []string{os.TempDir(), "/var/tmp", cache, "."} {
		if unix.Access(dir, unix.W_OK) == nil && !inMemory(fileSystem(dir)) {
			return dir
		}
	}
	return os.TempDir()
}

func inMemory(fileSystem string) bool { return fileSystem == "tmpfs" || fileSystem == "ramfs" }
