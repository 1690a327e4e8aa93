package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	childRole    = "torture child"
	eventsSuffix = ".events"
	// A node inherits its two listeners, so that their ports are never free for anyone else to take.
	clientsFile, peersFile = 0, 1
)

// Run tortures real processes. It returns an error only if it could not be carried out.
func Run(ctx context.Context, o Options) (check.Verdict, error) {
	deck, err := faultsNamed(o.Faults, false)
	if err != nil {
		return check.Verdict{}, err
	}
	dir, err := o.MakeDir()
	if err != nil {
		return check.Verdict{}, err
	}
	network := testkit.NewTCPNetwork()
	r := newRig(ctx, newProcesses(network, dir), network, o)
	err = r.run(deck, processPace)
	files, _ := os.ReadDir(dir) // with no events, the checks fail
	for _, file := range files {
		if filepath.Ext(file.Name()) == eventsSuffix {
			err = errors.Join(err, r.history.Load(filepath.Join(dir, file.Name())))
		}
	}
	if err != nil {
		return check.Verdict{}, errors.Join(err, os.RemoveAll(dir))
	}
	verdict := r.judge()
	if len(verdict.Violations) == 0 {
		return verdict, os.RemoveAll(dir)
	}
	verdict.Kept = dir
	return verdict, r.history.Save(filepath.Join(dir, "history"))
}

// processes is the platform on which each instance is this executable again. All traffic passes through the
// network's proxies, in this process.
type processes struct {
	network *testkit.Network
	dir     string
	members map[client.MemberID]*processMember
}

// processMember is complete before any node starts.
type processMember struct {
	listeners   []*os.File
	peerAddress string
	// routes has the proxy through which this member reaches each peer address.
	routes map[string]string
	// admit ends the refusal of its connections, which stands in for closed ports while its node is down.
	admit func()
}

func newProcesses(network *testkit.Network, dir string) *processes {
	return &processes{network: network, dir: dir, members: map[client.MemberID]*processMember{}}
}

func (p *processes) addMember(id client.MemberID) (cluster.Member, string, error) {
	clients, clientsListener, clientsErr := p.network.ReserveFile(id)
	peers, peersListener, peersErr := p.network.ReserveFile(id)
	proxy, proxyErr := p.network.Host(testkit.Clients).Proxy(clients)
	added := &processMember{
		listeners:   []*os.File{clientsFile: clientsListener, peersFile: peersListener},
		peerAddress: peers, routes: map[string]string{}, admit: func() {},
	}
	p.members[id] = added
	err := errors.Join(clientsErr, peersErr, proxyErr)
	for otherID, other := range p.members {
		var outErr, inErr error
		added.routes[other.peerAddress], outErr = p.network.Host(id).Proxy(other.peerAddress)
		other.routes[peers], inErr = p.network.Host(otherID).Proxy(peers)
		err = errors.Join(err, outErr, inErr)
	}
	return cluster.Member{ID: id, ClientAddress: proxy, PeerAddress: peers}, filepath.Join(p.dir, fmt.Sprint("node-", id)), err
}

func (*processes) environment(client.MemberID) environment.Environment {
	return environment.From(context.Background())
}

func (*processes) dialer() func(context.Context, string) (net.Conn, error) { return nil }

// processSpec is the first thing that a child is sent. Orders follow.
type processSpec struct {
	Program program
	// Events has a file for each run in this slot. The last is for what this one records.
	Events []string
	Routes map[string]string
}

func (p *processes) launch(s *slot, report func(client.MemberStatus), ended func(error)) (instance, error) {
	spec := processSpec{Program: s.program}
	for run := range s.runs {
		spec.Events = append(spec.Events, filepath.Join(p.dir, fmt.Sprintf("%s.%03d%s", s.name, run+1, eventsSuffix)))
	}
	log, err := os.OpenFile(filepath.Join(p.dir, s.name+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	config, refuse := testkit.ProcessConfig{Role: childRole, Output: log}, func() {}
	if node := s.program.Node; node != nil {
		member := p.members[node.ID]
		config.Files, spec.Routes = member.listeners, member.routes
		member.admit()
		refuse = func() {
			member.admit = p.network.Impose(testkit.Rule{Refuse: true, Match: func(l testkit.Link) bool { return l.To == node.ID }})
		}
	}
	started, err := testkit.StartProcess(config)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	_ = started.Send(spec) // if the child has ended, that is reported below
	go func() {
		for {
			var status client.MemberStatus
			if started.Receive(&status, 0) != nil {
				break
			}
			report(status)
		}
		started.Kill()
		_ = log.Close() // it is only evidence
		refuse()
		// A process that fails just before it is killed still shows its own exit code.
		switch exit := started.Wait(); {
		case exit.Success():
			ended(nil)
		case exit.Exited():
			ended(exit)
		default:
			ended(errors.Join(exit, errKilled))
		}
	}()
	return process{started}, nil
}

type process struct{ child *testkit.Process }

// tell drops the error, which means that the child has ended: that is reported in its own way.
func (p process) tell(o order) { _ = p.child.Send(o) }

func (p process) kill() { p.child.Signal(os.Kill) }

func (p process) freeze() (thaw func()) {
	p.child.Signal(syscall.SIGSTOP)
	return func() { p.child.Signal(syscall.SIGCONT) }
}

// Serve never returns in a process that a run has started. In any other it does nothing.
func Serve() {
	if parent := testkit.ParentOf(childRole); parent != nil {
		testkit.ExitWith(serve(parent))
	}
}

func serve(parent *testkit.Parent) error {
	var spec processSpec
	if err := parent.Receive(&spec); err != nil {
		return fmt.Errorf("no torture run started this process: %w", err)
	}
	earlier, own := spec.Events[:len(spec.Events)-1], spec.Events[len(spec.Events)-1]
	events, err := os.Create(own)
	if err != nil {
		return err
	}
	orders := make(chan order, pendingOrders)
	go func() {
		for {
			var o order
			if err := parent.Receive(&o); err != nil {
				testkit.ExitWith(err)
			}
			orders <- o
		}
	}()
	if node := spec.Program.Node; node != nil {
		runtime.GOMAXPROCS(node.Settings.Threads)
		go recordStarvation(context.Background(), history.Impaired{Unfit: []client.MemberID{node.ID}}, history.ToFile(events))
		// Without a parent, the process is about to end.
		report := func(status client.MemberStatus) { _ = parent.Send(status) }
		return node.serve(context.Background(), spec.nodeEnvironment(parent), orders, history.ToFile(events), report)
	}
	runtime.GOMAXPROCS(1)
	go recordStarvation(context.Background(), history.Impaired{Crowd: spec.Program.Crowd.Name}, history.ToFile(events))
	past := history.New()
	for _, file := range earlier {
		// A process that was killed at once has no file.
		if err := past.Load(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	serveCrowd(context.Background(), *spec.Program.Crowd, past, orders, history.ToFile(events))
	return nil
}

func (spec processSpec) nodeEnvironment(parent *testkit.Parent) environment.Environment {
	node, env := spec.Program.Node, environment.From(context.Background())
	env.Listen = func(address string) (net.Listener, error) {
		if address == node.Members[node.ID-1].ClientAddress {
			return net.FileListener(parent.File(clientsFile))
		}
		return net.FileListener(parent.File(peersFile))
	}
	env.DialPeer = func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", cmp.Or(spec.Routes[address], address))
	}
	return env
}
