package client

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const stopPoll = 50 * time.Millisecond

// ShutdownReport says what became of the members. Each list is in id order.
type ShutdownReport struct {
	Position Position `json:"position"`
	// Stopped answered before the shutdown, and have since closed their ports.
	Stopped []MemberID `json:"stopped"`
	// Running were not seen to stop in time.
	Running []MemberID `json:"running"`
	// Unreachable did not answer beforehand, so they may be down, or may run on.
	Unreachable []MemberID `json:"unreachable"`
}

// ShutdownAndWait is Shutdown, and then waits up to patience for the members to stop. Progress, if it is not
// nil, is told of each as it does.
func ShutdownAndWait(ctx context.Context, config Config, patience time.Duration, progress func(stopped MemberID)) (ShutdownReport, error) {
	report := ShutdownReport{Stopped: []MemberID{}, Running: []MemberID{}, Unreachable: []MemberID{}}
	d, err := newDialer(config)
	if err != nil {
		return report, err
	}
	defer d.close()
	before, err := Status(ctx, config)
	if err != nil {
		return report, err
	}
	if report.Position, err = Shutdown(ctx, config); err != nil {
		return report, err
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var (
		mu       sync.Mutex
		watching sync.WaitGroup
	)
	for _, m := range before.Members {
		if m.Role == Unreachable {
			report.Unreachable = append(report.Unreachable, m.ID)
			continue
		}
		watching.Go(func() {
			stopped := d.awaitStop(waiting, config.Cluster, m.Address)
			mu.Lock()
			defer mu.Unlock()
			if !stopped {
				report.Running = append(report.Running, m.ID)
			} else if report.Stopped = append(report.Stopped, m.ID); progress != nil {
				progress(m.ID)
			}
		})
	}
	watching.Wait()
	slices.Sort(report.Stopped)
	slices.Sort(report.Running)
	return report, ctx.Err()
}

// awaitStop does not take silence for a stop: the node may be frozen, or cut off. A hang-up is what a proxy
// makes of a closed port.
func (d *dialer) awaitStop(ctx context.Context, cluster, address string) bool {
	for {
		err := request{command: wire.CommandStatus}.toMember(ctx, d, cluster, address, new(wire.StatusResult))
		if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, io.EOF) {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(stopPoll):
		}
	}
}
