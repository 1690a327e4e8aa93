package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/releasetests/ledger"
)

var memberIDs = []client.MemberID{1, 2, 3}

// rig runs a cluster's nodes as processes. Its methods are for the scenario's goroutine, and end the scenario if they fail.
type rig struct {
	ctx context.Context
	// released and present are the two builds of this program, and command is the release's lockstep.
	released, present, command string
	root, out                  string

	// dir has the cluster, laid out as by cluster.Init, and the log of each node's latest run.
	dir       string
	clients   client.Config
	nodeFlags []string
	nodes     map[client.MemberID]*process
	doing     string
}

type process struct {
	*os.Process
	// err is set before exited is closed.
	exited chan struct{}
	err    error
}

// failure is the panic that ends a scenario.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect[T any](what string, got, want T) {
	if !reflect.DeepEqual(got, want) {
		check(fmt.Errorf("%s: got %+v, want %+v", what, got, want))
	}
}

func (r *rig) play(scenario func(*rig)) (err error) {
	r.nodes = map[client.MemberID]*process{}
	defer func() {
		r.kill(memberIDs...)
		switch p := recover().(type) {
		case nil:
		case failure:
			for _, id := range memberIDs {
				text, _ := os.ReadFile(r.logPath(id)) // there is none if it never started
				fmt.Fprintf(os.Stderr, "--- member %d's latest run\n%s", id, text)
			}
			err = fmt.Errorf("%s: %w", r.doing, p.error)
		default:
			panic(p)
		}
	}()
	scenario(r)
	return nil
}

func (r *rig) step(what string) {
	r.doing = what
	fmt.Println("  " + what)
}

// create has a build make the cluster, and moves that to a loopback address of its own, where no other program takes a
// port while its node is down.
func (r *rig) create(build string) {
	r.dir = r.root
	r.output(build, "init", r.dir)
	host := fmt.Sprintf("127.84.%d.%d:", rand.N(256), 1+rand.N(254))
	for _, path := range must(filepath.Glob(filepath.Join(r.dir, "*.yaml"))) {
		text := strings.ReplaceAll(string(must(os.ReadFile(path))), "127.0.0.1:", host)
		check(os.WriteFile(path, []byte(text), 0o600))
	}
	r.clients = must(client.LoadConfig(r.clientPath()))
}

func (r *rig) clientPath() string { return filepath.Join(r.dir, "client.yaml") }

func (r *rig) dataPath(id client.MemberID) string {
	return filepath.Join(r.dir, fmt.Sprintf("node-%d", id))
}

func (r *rig) configPath(id client.MemberID) string { return r.dataPath(id) + ".yaml" }

func (r *rig) logPath(id client.MemberID) string { return r.dataPath(id) + ".log" }

func (r *rig) output(program string, args ...string) string {
	var warnings strings.Builder
	command := exec.CommandContext(r.ctx, program, args...)
	command.Stderr = &warnings
	out, err := command.Output()
	if err != nil {
		check(fmt.Errorf("%s: %w\n%s%s", command, err, out, &warnings))
	}
	return string(out)
}

// lockstep runs the release's command against the cluster.
func (r *rig) lockstep(args ...string) string {
	return r.output(r.command, append(args, "--config", r.clientPath())...)
}

func (r *rig) start(build string, ids ...client.MemberID) {
	for _, id := range ids {
		log := must(os.Create(r.logPath(id)))
		command := exec.Command(build, slices.Concat([]string{"node"}, r.nodeFlags, []string{r.configPath(id)})...)
		command.Stdout, command.Stderr = log, log
		must(command.StdinPipe())
		check(command.Start())
		p := &process{Process: command.Process, exited: make(chan struct{})}
		r.nodes[id] = p
		go func() {
			p.err = command.Wait()
			close(p.exited)
		}()
		check(log.Close())
	}
}

func (r *rig) signal(signal os.Signal, ids []client.MemberID) {
	for _, id := range ids {
		if p := r.nodes[id]; p != nil {
			_ = p.Signal(signal) // it may have exited
		}
	}
}

// stop expects the nodes to stop in good order.
func (r *rig) stop(ids ...client.MemberID) {
	r.signal(syscall.SIGTERM, ids)
	for _, id := range ids {
		expect(fmt.Sprintf("member %d's exit", id), r.awaitExit(id), nil)
	}
}

func (r *rig) kill(ids ...client.MemberID) {
	r.signal(os.Kill, ids)
	for _, id := range ids {
		if p := r.nodes[id]; p != nil {
			<-p.exited
		}
	}
}

func (r *rig) hasExited(id client.MemberID) bool {
	select {
	case <-r.nodes[id].exited:
		return true
	default:
		return false
	}
}

func (r *rig) awaitExit(id client.MemberID) error {
	r.await(fmt.Sprintf("member %d has exited", id), func() bool { return r.hasExited(id) })
	return r.nodes[id].err
}

func (r *rig) await(what string, condition func() bool) {
	for !condition() {
		select {
		case <-r.ctx.Done():
			check(fmt.Errorf("gave up waiting until %s", what))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// awaitMembers waits until there is a leader, and every member meets a condition.
func (r *rig) awaitMembers(what string, condition func(client.MemberStatus) bool) (status client.ClusterStatus) {
	r.await(what, func() bool {
		for _, id := range memberIDs {
			if r.hasExited(id) {
				check(fmt.Errorf("member %d has exited", id))
			}
		}
		var err error
		status, err = client.Status(r.ctx, r.clients)
		return err == nil && status.Leader != 0 && len(status.Members) == len(memberIDs) &&
			!slices.ContainsFunc(status.Members, func(m client.MemberStatus) bool { return !condition(m) })
	})
	return status
}

func (r *rig) awaitReady() client.ClusterStatus {
	return r.awaitMembers("every member is ready", func(m client.MemberStatus) bool { return m.Ready })
}

func (r *rig) snapshot() {
	position := must(client.Snapshot(r.ctx, r.clients))
	r.awaitMembers("every member has the image", func(m client.MemberStatus) bool { return m.ImagePosition == position })
}

func (r *rig) dial(session client.SessionConfig) *client.Session {
	config := r.clients
	config.Session = session
	return must(client.Dial(r.ctx, config))
}

// call returns a message's one reply.
func (r *rig) call(s *client.Session, format string, args ...any) string {
	replies := must(s.Call(r.ctx, fmt.Appendf(nil, format, args...)))
	expect("the number of replies", len(replies), 1)
	return string(replies[0])
}

func (r *rig) set(name, text string, dependsOn ...string) client.Change {
	return must(client.SetValue(r.ctx, r.clients, client.Set{Name: name, Text: text, DependsOn: dependsOn}))
}

func (r *rig) state() (state ledger.State, answer client.Answer) {
	answer = must(ledger.Query(r.ctx, r.clients, ledger.QueryState, &state))
	return state, answer
}

// expectEverywhere waits until every member has caught up, and reads the cluster through each.
func (r *rig) expectEverywhere(want ledger.Contents) {
	_, answer := r.state()
	r.awaitMembers("every member has caught up", func(m client.MemberStatus) bool { return m.Ready && m.AppliedPosition >= answer.Position })
	for _, id := range memberIDs {
		config := r.clients
		config.Replica.Prefer = id
		expect(fmt.Sprintf("member %d's contents", id), must(ledger.Read(r.ctx, config)), want)
	}
}

func others(than client.MemberID) []client.MemberID {
	return slices.DeleteFunc(slices.Clone(memberIDs), func(id client.MemberID) bool { return id == than })
}
