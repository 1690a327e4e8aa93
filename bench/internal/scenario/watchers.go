package scenario

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const (
	watchedName = "bench/watched"
	// convergenceTimeout only keeps a fault from hanging the run.
	convergenceTimeout = 2 * time.Minute
)

// WatchersPlan has Sets in quiet, and Kills of the leader just before a set, and as many just after one.
type WatchersPlan struct {
	Watchers, Sets, Kills int
	TLS                   bool
}

// WatchersResult has the times from the call of a set to the last watcher's ack.
type WatchersResult struct {
	Conditions
	Watchers int         `json:"watchers"`
	TLS      bool        `json:"tls"`
	Quiet    Convergence `json:"quiet"`
	// KillBefore includes the election, which the set waits for. In KillAfter the leader dies as the set returns,
	// with pushes under way, and maybe before the followers know that it is committed.
	KillBefore Convergence `json:"kill_before"`
	KillAfter  Convergence `json:"kill_after"`
}

// Convergence is a time for each set.
type Convergence struct {
	P50   float64   `json:"p50_ms"`
	Max   float64   `json:"max_ms"`
	Times []float64 `json:"times_ms"`
}

func (c *Convergence) add(d time.Duration) {
	c.Times = append(c.Times, milliseconds(d))
	c.P50, c.Max = median(c.Times), slices.Max(c.Times)
}

// Watchers starts many watchers of one value in this process, each on a connection of its own, and changes the value.
func Watchers(ctx context.Context, s Setting, plan WatchersPlan) (WatchersResult, error) {
	r := WatchersResult{Conditions: s.conditions(), Watchers: plan.Watchers, TLS: plan.TLS}
	err := s.withCluster(ctx, testbed.Config{TLS: plan.TLS}, func(bed *testbed.Cluster) error {
		c := &watcherGroup{bed: bed, size: plan.Watchers}
		for range plan.Sets {
			if err := c.measure(&r.Quiet, noKill); err != nil {
				return err
			}
		}
		fmt.Fprintf(s.Progress, "%d sets in quiet: median %.1f ms\n", plan.Sets, r.Quiet.P50)
		for kill := range plan.Kills {
			if err := c.measure(&r.KillBefore, killBefore); err != nil {
				return err
			}
			if err := c.measure(&r.KillAfter, killAfter); err != nil {
				return err
			}
			fmt.Fprintf(s.Progress, "kills %d of %d: %.0f ms before a set, %.0f ms after one\n", kill+1, plan.Kills, r.KillBefore.Times[kill], r.KillAfter.Times[kill])
		}
		return nil
	})
	return r, err
}

type killTiming int

const (
	noKill killTiming = iota
	killBefore
	killAfter
)

// watcherGroup runs the watchers. Each sends on acks every update that it has acked.
type watcherGroup struct {
	bed  *testbed.Cluster
	size int
	sets int

	acks    chan acked
	stop    context.CancelFunc
	running sync.WaitGroup
}

type acked struct {
	text string
	at   time.Time
}

// start starts the watchers, and returns once all have warmed up. They spread over the members at random.
func (c *watcherGroup) start() error {
	ctx, stop := context.WithCancel(c.bed.Context())
	c.acks, c.stop = make(chan acked, c.size), stop
	for range c.size {
		c.running.Go(func() {
			if err := c.watch(ctx); ctx.Err() == nil {
				c.bed.Fail(fmt.Errorf("a watcher: %w", err))
			}
		})
	}
	_, err := c.await()
	return err
}

func (c *watcherGroup) close() {
	c.stop()
	c.running.Wait()
}

func (c *watcherGroup) watch(ctx context.Context) error {
	w, err := client.WatchConfig(ctx, c.bed.ClientConfig(), client.WatchOptions{}, watchedName)
	if err != nil {
		return err
	}
	defer w.Close()
	for version := uint64(0); ; {
		update, err := w.Receive(ctx)
		if err != nil {
			return err
		} else if update.Version < version {
			return fmt.Errorf("version %d came after version %d", update.Version, version)
		}
		w.Ack()
		version = update.Version
		a := acked{text: "0", at: time.Now()}
		if v := update.Get(watchedName); v != nil {
			a.text = v.Text
		}
		select {
		case c.acks <- a:
		case <-ctx.Done():
		}
	}
}

// await returns when the last watcher acked the latest set. An update that is wrong, or comes twice, fails this
// wait or the next.
func (c *watcherGroup) await() (last time.Time, _ error) {
	timeout := time.NewTimer(convergenceTimeout)
	defer timeout.Stop()
	for i := range c.size {
		select {
		case a := <-c.acks:
			if a.text != strconv.Itoa(c.sets) {
				return last, fmt.Errorf("a watcher got %q, where the value is %d", a.text, c.sets)
			} else if a.at.After(last) {
				last = a.at
			}
		case <-timeout.C:
			return last, fmt.Errorf("only %d of %d watchers had set %d after %v", i, c.size, c.sets, convergenceTimeout)
		case <-c.bed.Context().Done():
			return last, context.Cause(c.bed.Context())
		}
	}
	return last, nil
}

// measure starts new watchers for each set, since a member that has been restarted has no watchers to lose.
func (c *watcherGroup) measure(into *Convergence, kill killTiming) error {
	bed := c.bed
	defer c.close()
	if err := c.start(); err != nil {
		return err
	}
	time.Sleep(quietTime + rand.N(quietTime))
	status, err := bed.Settle()
	if err != nil {
		return err
	}
	leader := bed.Processes()[status.Leader-1]
	begun := time.Now()
	if kill == killBefore {
		leader.Kill()
	}
	c.sets++
	if _, err := client.SetValue(bed.Context(), bed.ClientConfig(), client.Set{Name: watchedName, Text: strconv.Itoa(c.sets)}); err != nil {
		return err
	}
	if kill == killAfter {
		leader.Kill()
	}
	last, err := c.await()
	if err != nil {
		return err
	}
	into.add(last.Sub(begun))
	if err := c.confirm(); err != nil || kill == noKill {
		return err
	}
	if err := bed.Restart(status.Leader, 0); err != nil {
		return err
	}
	_, err = bed.Settle()
	return err
}

// confirm waits until the members, too, count every watcher as having accepted the latest set.
func (c *watcherGroup) confirm() error {
	ctx, cancel := context.WithTimeoutCause(c.bed.Context(), convergenceTimeout, errors.New("the members do not count every watcher's ack"))
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(quietTime / 5) {
		members, _ := client.Watchers(ctx, c.bed.ClientConfig(), client.ConfigTopic) // a failure counts none
		accepted := 0
		for _, m := range members {
			for _, w := range m.Watchers {
				if w.Standing == client.WatcherAccepted && w.Version >= uint64(c.sets) {
					accepted++
				}
			}
		}
		if accepted == c.size {
			return nil
		}
	}
	return context.Cause(ctx)
}

func (r WatchersResult) String() string {
	text := fmt.Sprintf("Machine: %v\nFrom a set to the ack of the last of %d watchers, on %d nodes, TLS %v:\n", r.Machine, r.Watchers, nodes, r.TLS)
	for i, c := range []Convergence{r.Quiet, r.KillBefore, r.KillAfter} {
		when := []string{"in quiet", "leader killed before the set", "leader killed after the set"}[i]
		text += fmt.Sprintf("  %-29s median %6.1f ms, worst %6.1f ms, of %d\n", when+":", c.P50, c.Max, len(c.Times))
	}
	return text
}
