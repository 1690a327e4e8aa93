// Package power cuts the power of a cluster in this process, and fails its disks, at the very operations
// of each phase of a node's work. Real nodes then recover from what is left, under the same clients.
package power

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	// CutsPerSeed keeps a cluster's history short enough to read.
	CutsPerSeed = 50
	// cutsPerError spaces the I/O errors, which come on top of the cuts.
	cutsPerError = 5
	pace         = 20 * time.Millisecond
)

// sizes is indexed by the seed. A cluster of one has no majority to hide a loss.
var sizes = []int{3, 3, 1, 3, 3, 5, 3, 3}

// Options describe the life of one cluster.
type Options struct {
	Seed uint64
	Cuts int
	// Dir is where a directory is made for the evidence of a violation.
	Dir      string
	Coverage *Coverage
}

var errFinished = errors.New("the run has finished")

// Run returns an error only if it could not be carried out.
func Run(ctx context.Context, o Options) (check.Verdict, error) {
	r := &rig{random: rand.New(rand.NewPCG(o.Seed, 1)), coverage: o.Coverage, history: history.New(), network: testkit.NewMemoryNetwork(0)}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	r.fail(r.torture(o))
	if r.crowd != nil {
		<-r.crowd.Done()
	}
	r.stop()

	err := context.Cause(r.ctx)
	if violation, ok := errors.AsType[history.Violation](err); ok {
		r.history.Record(violation)
	} else if !errors.Is(err, errFinished) {
		return check.Verdict{}, err
	}
	verdict := check.Judge(r.history)
	verdict.Summary = fmt.Sprintf("%d nodes, %s", len(r.members), verdict.Summary)
	if len(verdict.Violations) == 0 {
		o.Coverage.add(r.injections)
		return verdict, nil
	}
	if verdict.Kept, err = os.MkdirTemp(o.Dir, fmt.Sprintf("lockstep-power-%d-", o.Seed)); err != nil {
		return verdict, err
	}
	for _, m := range r.members {
		_, cloneErr := vfs.Clone(m.disk.Mount(nil), vfs.Default, m.config.Dir, filepath.Join(verdict.Kept, m.config.Dir))
		err = errors.Join(err, cloneErr)
	}
	return verdict, errors.Join(err, r.history.Save(filepath.Join(verdict.Kept, "history")))
}

func (r *rig) torture(o Options) error {
	r.segmentBytes = 8 << 10 << r.random.IntN(2)
	if err := r.format(sizes[o.Seed%uint64(len(sizes))], 4<<10<<r.random.IntN(3)); err != nil {
		return err
	}
	r.crowd = workload.StartCrowd(r.ctx, workload.CrowdConfig{
		Name: "clients", Seed: o.Seed, Size: workload.Kinds(), Addresses: r.operator.Addresses, Dial: r.operator.Dial, Pace: pace,
	}, history.New(), r.record)
	if err := r.startAll(); err != nil {
		return err
	}
	if err := r.await("the first answer", r.crowd.Answered); err != nil {
		return err
	}
	cuts, failures := r.newDeck(), r.newDeck()
	// The first cut is the plainest, and the surest to show a missing sync: all lose all that they had not synced.
	if _, err := r.strike(cutAll, appending); err != nil {
		return err
	}
	for left := o.Cuts - 2; left > 0; {
		struck, err := r.strike([]harm{cutOne, cutAll}[r.random.IntN(2)], cuts.deal())
		left -= struck
		if err == nil && r.random.IntN(cutsPerError) == 0 {
			_, err = r.strike(ioError, failures.deal())
		}
		if err != nil {
			return err
		}
	}
	// This comes last, since its megabytes would make every later cut dearer.
	if _, err := r.strike([]harm{cutOne, cutAll}[r.random.IntN(2)], ingest); err != nil {
		return err
	}
	if err := r.within("the clients to finish", r.crowd.FinishAndProbe); err != nil {
		return err
	}
	if err := r.within("every member's streams", func(ctx context.Context) error { return r.crowd.AuditStreams(ctx, r.network.Only) }); err != nil {
		return err
	}
	for _, m := range r.members {
		if len(r.members) > 1 && o.Cuts >= CutsPerSeed && m.promises.Empty() {
			return history.Violation{Check: "work", Text: fmt.Sprintf("member %d was never heard to promise anything", m.config.ID)}
		}
	}
	return errFinished
}

// deck deals each phase once before any comes again.
type deck struct {
	random    *rand.Rand
	all, left []phase
}

func (r *rig) newDeck() *deck {
	all := slices.DeleteFunc(slices.Clone(phases), func(p phase) bool {
		return p == ingest || (p == install && len(r.members) == 1) || (p == overwrite && usualAppend() != overwrite)
	})
	return &deck{random: r.random, all: all}
}

func (d *deck) deal() phase {
	if len(d.left) == 0 {
		d.left = slices.Clone(d.all)
	}
	i := d.random.IntN(len(d.left))
	p := d.left[i]
	d.left = slices.Delete(d.left, i, i+1)
	return p
}

// recover returns once every member runs, and has written an image of its own at one new position, and
// the clients are served again.
func (r *rig) recover() error {
	if err := r.elect(); err != nil {
		return err
	}
	var position client.Position
	if err := r.within("a snapshot", func(ctx context.Context) (err error) {
		position, err = client.Snapshot(ctx, r.operator)
		return err
	}); err != nil {
		return err
	}
	confirmed := r.crowd.Confirmed()
	return r.await("every member to be sure and have an image, and service", func() bool {
		return r.crowd.Confirmed() > confirmed && r.all(func(s client.MemberStatus) bool { return s.ImagePosition >= position && !s.InDoubt })
	})
}

// elect mostly keeps the clients waiting meanwhile, since their search for a leader costs as much as the recovery.
func (r *rig) elect() error {
	if r.random.IntN(4) > 0 {
		defer r.network.Impose(testkit.Rule{Hold: true, Match: func(l testkit.Link) bool { return l.From == testkit.Clients }})()
	}
	if err := r.startAll(); err != nil {
		return err
	}
	return r.await("a leader", func() bool {
		return slices.ContainsFunc(r.statuses(), func(s client.MemberStatus) bool { return s.Role == client.Leader })
	})
}
