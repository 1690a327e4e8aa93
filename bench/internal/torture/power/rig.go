package power

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/promise"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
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
	network      *testkit.Network
	segmentBytes int64
	operator     client.Config
	members      []*member
	crowd        *workload.Crowd
	closing      sync.WaitGroup

	// mu is held for the whole of a cut. It also guards each member's disk and life.
	mu         sync.Mutex
	trap       *trap
	injections []injection
}

type member struct {
	config   cluster.Config
	disk     *testkit.Disk
	life     *life
	promises promise.Promises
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
	var addresses []string
	for id := client.MemberID(1); int(id) <= nodes; id++ {
		clients, clientsErr := r.network.Reserve(id)
		peers, peersErr := r.network.Reserve(id)
		if err := errors.Join(clientsErr, peersErr); err != nil {
			return err
		}
		members, addresses = append(members, cluster.Member{ID: id, ClientAddress: clients, PeerAddress: peers}), append(addresses, clients)
	}
	r.operator = workload.ClientConfig(addresses, r.network.Host(testkit.Clients).Dial)
	for _, m := range members {
		config := cluster.Config{
			Cluster: "torture", ID: m.ID, Dir: fmt.Sprint("/node-", m.ID), Members: members,
			ElectionTimeout: electionTimeout, SnapshotBytes: snapshotBytes, SessionTimeout: 5 * time.Second,
			Clock: func() time.Time { return workload.Clock(history.Now()) },
		}
		disk := testkit.NewDisk()
		if err := cluster.Format(environment.With(r.ctx, environment.Environment{FS: disk.Mount(nil), Boot: disk.Boot()}), config); err != nil {
			return err
		}
		r.members = append(r.members, &member{config: config, disk: disk})
	}
	return nil
}

// living is for a caller that holds mu.
func (r *rig) living() (lives []*life) {
	for _, m := range r.members {
		if m.life != nil && !m.life.isDead() {
			lives = append(lives, m.life)
		}
	}
	return lives
}

// startAll starts each member that is down. A trap may cut some of them again.
func (r *rig) startAll() error {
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
	if old != nil && !old.isDead() {
		r.mu.Unlock()
		return nil
	}
	m.life = nil
	r.mu.Unlock()
	if old != nil {
		r.closeDead(old)
		if err := m.promises.Audit(&old.tap, m.config.ID, m.disk, m.config.Dir); err != nil {
			return err
		}
	}

	r.mu.Lock()
	l := &life{rig: r, member: m, disk: m.disk, host: r.network.Host(m.config.ID)}
	m.life = l
	r.mu.Unlock()
	config := m.config
	config.Logger = slog.New(slog.NewTextHandler(workload.LogWriter(config.ID, l.record, func(string) bool { return l.hadError.Load() }), nil))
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
	return nil
}

// judgeStop excuses a node that has had an I/O error, if it says so.
func (l *life) judgeStop(what string, err error) error {
	if l.isDead() || (l.hadError.Load() && err != nil && strings.Contains(err.Error(), errInjected.Error())) {
		return nil
	}
	return history.Violation{Check: "alive", Text: fmt.Sprintf("member %d %s: %v", l.member.config.ID, what, err)}
}

func (r *rig) closeDead(dead *life) {
	if node := dead.node; node != nil {
		r.closing.Go(func() { _ = node.Close() })
	}
}

// statuses are those of the members that run.
func (r *rig) statuses() (all []client.MemberStatus) {
	for _, m := range r.members {
		if l := m.life; l != nil && l.node != nil && !l.isDead() {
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
	return r.within(what, func(ctx context.Context) error { return testkit.Poll(ctx, pollInterval, met) })
}

// stop cuts all power, and keeps the disks as they are.
func (r *rig) stop() {
	r.mu.Lock()
	r.trap = nil
	for _, l := range r.living() {
		l.kill()
		l.member.disk = l.disk.Whole()
	}
	r.mu.Unlock()
	for _, m := range r.members {
		if m.life != nil {
			r.closeDead(m.life)
		}
	}
	r.closing.Wait()
	r.network.Close()
}
