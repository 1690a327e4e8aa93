package power

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/network"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// Most of a cut's time is the wait for an election. A needless one on a busy machine does no harm.
	electionTimeout = 120 * time.Millisecond
	pollInterval    = 5 * time.Millisecond
)

// rig is a cluster in this process, with a disk in memory for each member. One goroutine drives it.
type rig struct {
	// ctx ends with the first failure, which is its cause.
	ctx  context.Context
	fail context.CancelCauseFunc

	random       *rand.Rand
	coverage     *Coverage
	history      *history.History
	network      *network.Network
	segmentBytes int64
	addresses    []string
	members      []*member
	crowd        *workload.Crowd
	closing      sync.WaitGroup

	// mu is held for the whole of a cut. It also guards each member's disk and life.
	mu    sync.Mutex
	trap  *trap
	blows []blow
}

type member struct {
	config cluster.Config
	disk   *vfs.MemFS
	// boots counts its power cuts.
	boots    uint64
	life     *life
	promises promises
}

func (r *rig) record(event any) {
	if violation, ok := event.(history.Violation); ok {
		r.fail(violation)
	} else {
		r.history.Record(event)
	}
}

func (r *rig) format(nodes int, snapshotBytes int64) error {
	var members []cluster.Member
	for id := client.MemberID(1); int(id) <= nodes; id++ {
		address, err := r.network.Listen(network.Link{From: network.Clients, To: id})
		if err != nil {
			return err
		}
		r.addresses = append(r.addresses, address)
		// The peer address is only a name, which life.dial looks up.
		members = append(members, cluster.Member{ID: id, ClientAddress: address, PeerAddress: fmt.Sprint("localhost:", id)})
	}
	for _, m := range members {
		config := cluster.Config{
			Cluster: "torture", ID: m.ID, Dir: fmt.Sprint("/node-", m.ID), Members: members,
			ElectionTimeout: electionTimeout, SnapshotBytes: snapshotBytes, SessionTimeout: 5 * time.Second,
			Clock: func() time.Time { return workload.Clock(history.Now()) },
		}
		disk, env := vfs.NewCrashableMem(), environment.From(r.ctx)
		env.FS = disk
		if err := cluster.Format(environment.With(r.ctx, env), config); err != nil {
			return err
		}
		r.members = append(r.members, &member{config: config, disk: disk, promises: promises{votes: map[ids.Term]ids.Member{}}})
	}
	return nil
}

// living is for a caller that holds mu.
func (r *rig) living() (lives []*life) {
	for _, m := range r.members {
		if m.life != nil && !m.life.isGhost() {
			lives = append(lives, m.life)
		}
	}
	return lives
}

// revive starts each member that is down. A trap may fell some of them again.
func (r *rig) revive() error {
	for _, i := range r.random.Perm(len(r.members)) {
		if err := r.start(r.members[i]); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) start(m *member) error {
	r.mu.Lock()
	old := m.life
	if old != nil && !old.isGhost() {
		r.mu.Unlock()
		return nil
	}
	m.life = nil
	r.mu.Unlock()
	if old != nil {
		r.bury(old)
		if err := r.audit(old); err != nil {
			return err
		}
	}

	r.mu.Lock()
	l := &life{rig: r, member: m, disk: m.disk, boot: 1 + m.boots, clients: newListener(), peers: newListener()}
	m.life = l
	r.mu.Unlock()
	config := m.config
	config.Logger = slog.New(slog.NewTextHandler(workload.LogWriter(config.ID, l.record, l.harmed.Load), nil))
	ctx, cancel := context.WithTimeout(r.ctx, check.Patience)
	defer cancel()
	node, err := cluster.Start(environment.With(ctx, l.environment()), config, workload.Service(config.ID, l.record, workload.Build{}.MistakeAt))
	l.started.Store(true)
	if err != nil {
		return l.judgeStop("did not start", err)
	}
	l.node = node
	r.closing.Go(func() {
		<-node.Done()
		if err := l.judgeStop("stopped by itself", node.Err()); err != nil {
			r.fail(err)
		}
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	if !l.isGhost() {
		r.network.Attach(config.ID, l.accept)
	}
	return nil
}

// judgeStop excuses a node that has had an I/O error, if it says so.
func (l *life) judgeStop(what string, err error) error {
	if l.isGhost() || (l.harmed.Load() && err != nil && strings.Contains(err.Error(), errInjected.Error())) {
		return nil
	}
	return history.Violation{Check: "alive", Text: fmt.Sprintf("member %d %s: %v", l.member.config.ID, what, err)}
}

func (r *rig) bury(ghost *life) {
	_, _ = ghost.clients.Close(), ghost.peers.Close()
	if node := ghost.node; node != nil {
		r.closing.Go(func() { _ = node.Close() })
	}
}

// statuses are those of the members that run.
func (r *rig) statuses() (all []client.MemberStatus) {
	for _, m := range r.members {
		if l := m.life; l != nil && l.node != nil && !l.isGhost() {
			all = append(all, l.node.Status())
		}
	}
	return all
}

func (r *rig) all(met func(client.MemberStatus) bool) bool {
	return !slices.ContainsFunc(r.statuses(), func(s client.MemberStatus) bool { return !met(s) })
}

func (r *rig) within(what string, do func(context.Context) error) error {
	return check.Resumes(r.ctx, check.Patience, what, func() any { return r.statuses() }, do)
}

func (r *rig) await(what string, met func() bool) error {
	return r.within(what, func(ctx context.Context) error { return check.Poll(ctx, pollInterval, met) })
}

// stop cuts all power, and keeps the disks as they are.
func (r *rig) stop() {
	r.mu.Lock()
	r.trap = nil
	for _, l := range r.living() {
		l.sever()
		l.member.disk = l.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: r.random})
	}
	r.mu.Unlock()
	for _, m := range r.members {
		if m.life != nil {
			r.bury(m.life)
		}
	}
	r.closing.Wait()
	r.network.Close()
}
