// Package faults tortures a cluster with kills, partitions and other faults: [Run] as real processes, and [Simulate] in
// simulated time. A fault is a file that calls addFault from init.
//
// The children of Run are this same executable, which must call [Serve] first.
package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	pollInterval = 20 * time.Millisecond

	// killedCrowds is how many groups of clients the faults may kill and freeze. One more is left alone.
	killedCrowds = 2
	// processPace keeps a run to a fraction of a core, so that many can share a machine. A simulation's cost is mostly
	// its requests, and it is better spent on more seeds.
	processPace   = 160 * time.Millisecond
	simulatedPace = 400 * time.Millisecond
)

// Options describe one run.
type Options struct {
	Seed uint64
	// Duration is for how long new faults begin.
	Duration time.Duration
	// Patience replaces check.Patience, if it is set.
	Patience time.Duration
	// Dir is where the run makes its own directory.
	Dir string
	// Faults names those to use. With none, all are.
	Faults []string

	// leastFaults are dealt even if Duration is over.
	leastFaults int
}

// MakeDir makes the directory for a seed's files.
func (o Options) MakeDir() (string, error) {
	return os.MkdirTemp(o.Dir, fmt.Sprintf("lockstep-torture-%d-", o.Seed))
}

// run leaves nothing running, and any violation in the history. It returns an error only if it could not be carried out.
func (r *rig) run(deck []fault, pace time.Duration) error {
	r.fail(r.torture(deck, pace))
	r.close()
	err := context.Cause(r.ctx)
	if violation, ok := errors.AsType[history.Violation](err); ok {
		r.history.Record(violation)
	} else if !errors.Is(err, errFinished) {
		return err
	}
	return nil
}

var errFinished = errors.New("the run has finished")

func (r *rig) torture(deck []fault, pace time.Duration) error {
	o := r.options
	random := rand.New(rand.NewPCG(o.Seed, 0))
	err := r.addNodes([]int{3, 3, 5}[o.Seed%3], settings{
		SnapshotBytes: oneOf[int64](random, 8<<10, 24<<10, 64<<10), SegmentBytes: oneOf[int64](random, 16<<10, 64<<10),
		OutboxSoftBytes: oneOf[int64](random, 4<<10, 0), SessionTimeout: oneOf(random, 2*time.Second, 5*time.Second, 0),
		Threads: oneOf(random, 1, 1, 2), PreferredLeader: oneOf[client.MemberID](random, 0, 0, 2),
	})
	if err != nil {
		return err
	}
	crowdNamed := func(name string) workload.CrowdConfig {
		return workload.CrowdConfig{Name: name, Seed: random.Uint64(), Size: workload.Kinds(), Addresses: r.operator.Addresses, Pace: pace}
	}
	for i := range killedCrowds {
		name := fmt.Sprint("clients-", i+1)
		r.crowds = append(r.crowds, &slot{name: name, program: program{Crowd: new(crowdNamed(name))}})
	}
	r.start(append(r.slots(r.members), r.crowds...)...)
	own := crowdNamed("parent")
	own.Dial = r.operator.Dial
	crowd := workload.StartCrowd(r.ctx, own, history.New(), r.history.Record)
	err = r.survive(crowd, func() { r.inflict(deck, random, o.Duration, crowd) })
	r.fail(err)
	<-crowd.Done()
	return err
}

func (r *rig) survive(crowd *workload.Crowd, inflict func()) error {
	if err := r.await("the first answer", crowd.Answered); err != nil {
		return err
	}
	if err := r.watch(func() error {
		inflict()
		r.end(r.crowds, (*child).finish)
		return r.within("the clients to finish", crowd.FinishAndProbe)
	}); err != nil {
		return err
	}
	if err := r.within("every member's streams", func(ctx context.Context) error { return crowd.AuditStreams(ctx, r.network.Only) }); err != nil {
		return err
	}
	if err := r.compareImages(); err != nil {
		return err
	}
	r.end(r.slots(r.members), (*child).finish)
	return errFinished
}

// watch records that clients must be served for as long as during runs.
func (r *rig) watch(during func() error) error {
	ctx, cancel := context.WithCancel(r.ctx)
	var watching sync.WaitGroup
	// This process is every member's network.
	watching.Go(func() { recordStarvation(ctx, history.Impaired{Unfit: r.members}, r.history.Record) })
	from := history.Now()
	err := during()
	r.history.Record(history.Watched{Span: history.Span{From: from, To: history.Now()}, Members: r.members})
	cancel()
	watching.Wait()
	return err
}

func (r *rig) awaitAll(what string, met func(client.MemberStatus) bool) error {
	return r.await(what, func() bool {
		return !slices.ContainsFunc(r.statuses(), func(s client.MemberStatus) bool { return !met(s) })
	})
}

func (r *rig) awaitAllReady() error {
	return r.awaitAll("every member to be ready", func(s client.MemberStatus) bool { return s.Ready })
}

// compareImages has every member write an image of its own, for the checks.
func (r *rig) compareImages() error {
	if err := r.awaitAllReady(); err != nil {
		return err
	}
	var position client.Position
	if err := r.within("a snapshot", func(ctx context.Context) (err error) {
		position, err = client.Snapshot(ctx, r.operator)
		return err
	}); err != nil {
		return err
	}
	return r.awaitAll("every member's image", func(s client.MemberStatus) bool { return s.ImagePosition >= position })
}

func (r *rig) within(what string, do func(context.Context) error) error {
	return check.Resumes(r.ctx, r.options.Patience, what, func() any { return r.statuses() }, do)
}

func (r *rig) await(what string, met func() bool) error {
	return r.within(what, func(ctx context.Context) error { return testkit.Poll(ctx, pollInterval, met) })
}

func (r *rig) judge() check.Verdict {
	verdict := check.Judge(r.history)
	verdict.Summary = fmt.Sprintf("%d nodes, %s", len(r.members), verdict.Summary)
	return verdict
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
