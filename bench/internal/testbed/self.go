package testbed

import (
	"errors"
	"fmt"
	"os"
	"runtime/metrics"
	"runtime/pprof"
	"strings"
	"syscall"
	"time"
)

// Usage is what a process has used.
type Usage struct {
	// CPU is user and system time.
	CPU time.Duration
	// Memory is the resident bytes, and PeakMemory the most that there have been. Where there is no /proc,
	// both are what the Go runtime now holds.
	Memory, PeakMemory int64
}

// Probe looks into a process: a *Process, or a *Self.
type Probe interface {
	Usage() (Usage, error)
	StartProfile(path string) error
	StopProfile() error
}

// Self probes the calling process.
type Self struct{ profile *os.File }

// Usage is what the process has used so far.
func (*Self) Usage() (Usage, error) {
	var r syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &r); err != nil {
		return Usage{}, fmt.Errorf("getrusage: %w", err)
	}
	usage := Usage{CPU: time.Duration(r.Utime.Nano() + r.Stime.Nano())}
	status, _ := os.ReadFile("/proc/self/status") // without it the fields are 0
	usage.Memory, usage.PeakMemory = statusBytes(string(status), "VmRSS:"), statusBytes(string(status), "VmHWM:")
	if usage.Memory == 0 {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		metrics.Read(samples)
		usage.Memory = int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
		usage.PeakMemory = usage.Memory
	}
	return usage, nil
}

func statusBytes(status, field string) int64 {
	var kibibytes int64
	_, rest, _ := strings.Cut(status, field)
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10
}

// StartProfile begins a CPU profile.
func (s *Self) StartProfile(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return errors.Join(err, file.Close())
	}
	s.profile = file
	return nil
}

// StopProfile completes the file, if there is one.
func (s *Self) StopProfile() error {
	file := s.profile
	if file == nil {
		return nil
	}
	s.profile = nil
	pprof.StopCPUProfile()
	return file.Close()
}
