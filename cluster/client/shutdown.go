package client

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const stopPoll = 50 * time.Millisecond

// ShutdownReport says what became of the members. Each list is in id order.
type ShutdownReport struct {
	// Position is the entry at which the cluster shut down.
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
	c, err := newConnector(config)
	if err != nil {
		return report, err
	}
	defer c.close()
	before, err := c.status(ctx)
	if err != nil {
		return report, err
	}
	var applied wire.Applied
	if err := (leaderRequest{command: wire.CommandShutdown, once: true}).sendThrough(ctx, c, &applied); err != nil {
		return report, err
	}
	report.Position = applied.Position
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
			stopped := c.awaitStop(waiting, m.Address)
			mu.Lock()
			defer mu.Unlock()
			if !stopped {
				report.Running = append(report.Running, m.ID)
				return
			}
			report.Stopped = append(report.Stopped, m.ID)
			if progress != nil {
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
func (c *connector) awaitStop(ctx context.Context, address string) bool {
	for {
		err := c.call(ctx, address, wire.CommandStatus, nil, new(wire.StatusResult))
		if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, io.EOF) {
			return true
		}
		if !dial.Pause(ctx, stopPoll) {
			return false
		}
	}
}
