package faults

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// platform is what a run's nodes and clients run on: real processes, or a simulation. The faults, the workload and
// the checks are the same on both.
type platform interface {
	// addMember gives a member its addresses and its disk, and returns the first with its data directory.
	addMember(id client.MemberID) (member cluster.Member, dir string, err error)
	// environment is for work on a member's files from outside its node.
	environment(id client.MemberID) environment.Environment
	// dialer is the client.Config.Dial of the clients that are never killed.
	dialer() func(context.Context, string) (net.Conn, error)
	// launch starts a new run of a slot's program. It calls ended once, with nil after an orderly end and errKilled after
	// a kill. The slot's lock is held.
	launch(s *slot, report func(client.MemberStatus), ended func(error)) (instance, error)
}

// instance is one run of a node, or of some clients. Its methods do not wait, and do nothing once it has ended.
type instance interface {
	tell(order)
	// kill lets it write and send nothing more.
	kill()
	freeze() (thaw func())
}

var errKilled = errors.New("killed")

// program is what runs in a slot. One of its fields is set.
type program struct {
	Node  *nodeSpec
	Crowd *workload.CrowdConfig
}

type order struct {
	// ClockOffset is for a node.
	ClockOffset *time.Duration
	// Mistake has a node's replica go wrong at its next reply.
	Mistake workload.Mistake
	// Ailments replace all that a node has.
	Ailments *[]ailment
	// Finish asks for an orderly end.
	Finish bool
}

// child is an instance, with what the run knows of it.
type child struct {
	instance instance
	// status is what a node has last reported.
	status            atomic.Pointer[client.MemberStatus]
	killed, finishing atomic.Bool
	ended             chan struct{}
	// up is when a node first reported, and down when it was first told to end or ended. Until then they are 0.
	up, down atomic.Int64
}

// startChild calls died if the child ends other than as it was told to.
func startChild(p platform, s *slot, died func(error)) (c *child, err error) {
	c = &child{ended: make(chan struct{})}
	c.status.Store(new(client.MemberStatus))
	report := func(status client.MemberStatus) {
		c.up.CompareAndSwap(0, history.Now())
		c.status.Store(&status)
	}
	c.instance, err = p.launch(s, report, func(err error) {
		defer close(c.ended)
		c.down.CompareAndSwap(0, history.Now())
		switch {
		case err == nil && !c.finishing.Load():
			died(errors.New("it gave no error"))
		case err != nil && (!errors.Is(err, errKilled) || !c.killed.Load()):
			died(err)
		}
	})
	return c, err
}

func (c *child) kill() {
	c.down.CompareAndSwap(0, history.Now())
	c.killed.Store(true)
	c.instance.kill()
}

func (c *child) finish() {
	c.down.CompareAndSwap(0, history.Now())
	c.finishing.Store(true)
	c.instance.tell(order{Finish: true})
}

func (c *child) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (r *rig) files(id client.MemberID) vfs.FS { return r.platform.environment(id).FS }
