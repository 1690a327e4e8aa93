package cluster

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/service"
)

// Node is a running member of a cluster. Any goroutine may call its methods; a hook must not call Close.
//
// A node that finds its files damaged repairs them, from the other members if need be. For that it ends its service and
// starts a new one. It is not ready meanwhile, and it is not done.
type Node struct {
	starter *starter
	// run is the latest that has started. It has stopped while the node repairs itself.
	run atomic.Pointer[nodeRun]
	// ctx ends with Close.
	ctx  context.Context
	stop context.CancelFunc
	// err is set before done is closed.
	done chan struct{}
	err  error
}

// Start runs a node until Close. It returns once the service has started, from the newest snapshot if
// there is one; the rest of the log is then replayed, and a leader elected, in the background. The
// context bounds only the start. A member whose files are damaged first waits for the others to be a
// healthy majority, from which it then gets its data. After 30 s without one, Start fails and names the damage.
//
// The factory makes a service with no state. It is called again whenever the node has fallen so far
// behind that it is sent a snapshot, and after a repair.
func Start(ctx context.Context, config Config, factory func() service.ClusteredService) (*Node, error) {
	own := config.shared()
	config = config.withDefaults()
	if err := cmp.Or(config.validate(), ctx.Err()); err != nil {
		return nil, err
	}
	versions, factory, err := askAppVersions(factory)
	if err != nil {
		return nil, err
	}
	config.Logger = config.Logger.With("member", config.ID)
	n := &Node{starter: &starter{config: config, own: own, versions: versions, factory: factory, repairWait: startRepairWait}, done: make(chan struct{})}
	run, err := n.starter.start(ctx)
	if err != nil {
		return nil, err
	}
	n.starter.repairWait = 0
	n.run.Store(run)
	n.ctx, n.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(n.done)
		defer n.stop()
		n.err = n.keepRunning(run)
	}()
	return n, nil
}

// keepRunning follows each run that has stopped for damage with another. It returns the failure of the last.
func (n *Node) keepRunning(run *nodeRun) error {
	for {
		select {
		case <-run.done:
		case <-n.ctx.Done():
		}
		cause := run.close()
		if !run.isRepairable(cause) {
			return cause
		}
		next, err := n.starter.restart(n.ctx, cause)
		if err != nil {
			if n.ctx.Err() == nil { // otherwise Close returns it
				n.starter.config.Logger.Error("the node has stopped", "error", err)
			}
			return err
		}
		n.run.Store(next)
		close(run.succeeded)
		run = next
	}
}

// Close stops the node and waits for it, and returns what Err then would. It may be called again. It gives up on a
// hook that does not return, but not on a write to the disk, since the directory must be quiet when it is unlocked.
//
// It waits for a running hook for StallTimeout, or ten times that for OnTakeSnapshot, and for 5 s at least. A hook that
// takes longer is left running, which is an error. It can no longer write to the directory, so a node may start there.
// It is also an error if Close interrupts a repair, which the next start takes up.
func (n *Node) Close() error {
	n.stop()
	<-n.done
	return n.err
}

// Done is closed when the node has stopped and released its directory: after Close, after a cluster
// shutdown, or on a failure that it cannot repair.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err is the failure that stopped the node. It is nil while the node runs, and after an orderly stop.
func (n *Node) Err() error {
	select {
	case <-n.done:
		return n.err
	default:
		return nil
	}
}

// ClientConfig is a config with which client.Dial reaches this node's cluster. It has no credentials.
func (n *Node) ClientConfig() client.Config {
	run := n.run.Load()
	return client.Config{Cluster: run.dir.Identity.Cluster, Addresses: run.roster.ClientAddresses(), TLS: TLS{CAFile: run.config.TLS.CAFile}}
}

// Status gives the node's role, readiness and positions. These differ between replicas, so they must
// never reach the service's state. After a repair the positions start again from a snapshot, or from 0.
func (n *Node) Status() client.MemberStatus {
	status := n.run.Load().features.status.Status()
	if waiting := n.starter.waiting.Load(); waiting != nil {
		status.Problem = *waiting
	}
	return status
}

// Voters lists the members that vote, as far as this node knows. See client.Members for the leader's word.
func (n *Node) Voters() []MemberID { return n.run.Load().roster.Voters() }

// WaitApplied returns once this node's service has applied the log up to a position.
func (n *Node) WaitApplied(ctx context.Context, position client.Position) error {
	for {
		run := n.run.Load()
		err := run.path.module.Parts().Observed.Await(ctx, func(o *core.Observation) bool { return o.Progress.Finished(position) })
		if err == nil || ctx.Err() != nil {
			return err
		}
		select {
		case <-run.succeeded:
		case <-n.ctx.Done():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
