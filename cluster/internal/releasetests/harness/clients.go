package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/releasetests/ledger"
)

// sent is how many messages the first session sends. Each adds 1, so a reply or an event that is lost or repeated shows.
const sent = 600

// releasedClient runs the release's client and command against a cluster of the present build.
func releasedClient(r *rig) {
	r.step("three nodes of the present build")
	r.create(r.present)
	r.start(r.present, memberIDs...)
	r.lockstep("wait")

	subscription := must(client.Subscribe(r.ctx, r.clients, ledger.Totals, client.Cursor{}))
	defer subscription.Close()
	watch := must(client.WatchConfig(r.ctx, r.clients, client.WatchOptions{Name: "watcher"}, "band/*"))
	defer watch.Close()
	expect("the values at first", len(must(watch.Receive(r.ctx)).Values), 0)
	watch.Ack()

	sessionThroughFailover(r)

	r.step("a subscription and a query")
	var last client.Event
	for n := 1; n <= sent; n++ {
		last = must(subscription.Receive(r.ctx))
		expect("an event", string(last.Payload), strconv.Itoa(n))
	}
	state, answer := r.state()
	expect("the total", state.Total, sent)
	expect("the answer's cursor", answer.Cursors[ledger.Totals], last.Cursor)

	r.step("a config watch")
	change := r.set("band/ACME", "95..105")
	update := must(watch.Receive(r.ctx))
	for len(update.Values) == 0 {
		watch.Ack()
		update = must(watch.Receive(r.ctx))
	}
	watch.Ack()
	expect("the value watched", *update.Values[0], change.Value)
	_, err := client.SetValue(r.ctx, r.clients, client.Set{Name: "band/ACME", Text: "1..2", IfVersion: new(uint64)})
	expect("a conflict", errors.Is(err, client.ErrConflict), true)

	namedTakeover(r)
	operatorsCommands(r)
}

func sessionThroughFailover(r *rig) {
	r.step("a session through kill -9 of the leader")
	session := r.dial(client.SessionConfig{})
	leader := r.awaitReady().Leader
	for n := 1; n <= sent; n++ {
		must(session.Send(r.ctx, []byte("add 1")))
		switch n {
		case sent / 3:
			check(session.Flush(r.ctx))
		case 2 * sent / 3:
			r.kill(leader)
		}
	}
	for n := uint64(1); n <= sent; n++ {
		expect("a reply", must(session.Receive(r.ctx)), client.Reply{Number: n, Cause: n, Payload: fmt.Append(nil, n)})
	}
	check(session.Close(r.ctx))
	expect("the killed member's role", must(client.Status(r.ctx, r.clients)).Members[leader-1].Role, client.Unreachable)
	r.start(r.present, leader)
	r.awaitReady()
}

func namedTakeover(r *rig) {
	r.step("a takeover of a named session")
	config := client.SessionConfig{Name: "gateway", ManualAcks: true}
	first := r.dial(config)
	var replies []client.Reply
	for range 3 {
		must(first.Send(r.ctx, []byte("add 1")))
		replies = append(replies, must(first.Receive(r.ctx)))
	}
	config.FirstReply, config.Incarnation = 2, first.Incarnation()
	second := r.dial(config)
	expect("the session's id", second.ID(), first.ID())
	expect("the messages applied", second.Applied(), 3)
	for _, want := range replies[1:] {
		expect("an unacked reply", must(second.Receive(r.ctx)), want)
	}
	_, err := first.Receive(r.ctx)
	expect("the first holder is superseded", errors.Is(err, client.ErrSuperseded), true)
	must(second.Send(r.ctx, []byte("add 1")))
	expect("the next reply", must(second.Receive(r.ctx)), client.Reply{Number: 4, Cause: 4, Payload: fmt.Append(nil, sent+4)})
	check(second.Ack(4))
	check(second.Close(r.ctx))
}

func operatorsCommands(r *rig) {
	status := func() (s client.ClusterStatus) {
		check(json.Unmarshal([]byte(r.lockstep("status", "--json")), &s))
		return s
	}
	r.step("lockstep status, leader transfer, suspend, resume and snapshot")
	successor := others(r.awaitReady().Leader)[0]
	r.lockstep("leader", "transfer", "--to", fmt.Sprint(successor))
	r.await("the status shows the successor", func() bool { return status().Leader == successor })
	r.lockstep("suspend")
	r.awaitMembers("every member is suspended", func(m client.MemberStatus) bool { return m.Suspended })
	r.lockstep("resume")
	r.awaitMembers("no member is suspended", func(m client.MemberStatus) bool { return !m.Suspended })
	r.lockstep("snapshot")
	members := status().Members
	for _, m := range members {
		expect("a member has an image", m.ImagePosition > 0, true)
		expect("its digest", m.ImageDigest, members[0].ImageDigest)
	}

	r.step("lockstep config, member, export and backup")
	r.lockstep("config", "set", "band/ACME", "90..110")
	expect("the value", strings.TrimSpace(r.lockstep("config", "get", "band/ACME")), "90..110")
	invited := func() bool {
		return slices.ContainsFunc(must(client.Members(r.ctx, r.clients)).Members, func(m client.MemberInfo) bool { return m.ID == 4 })
	}
	r.lockstep("member", "add", "4", "--non-voter", "--no-wait")
	expect("member 4 is listed", invited(), true)
	r.lockstep("member", "remove", "4")
	expect("member 4 is listed", invited(), false)
	expect("the events exported", strings.Count(r.lockstep("export", "--stream", ledger.Totals), "\n"), sent+4)
	contents := must(ledger.Read(r.ctx, r.clients))
	backup := must(client.Backup(r.ctx, r.clients, filepath.Join(r.dir, "backup"), client.BackupOptions{}))
	expect("the events in the backup", int(backup.Events), len(contents.Streams[ledger.Totals])+len(contents.Streams[ledger.Journal]))

	r.step("lockstep shutdown, and a restart")
	r.lockstep("shutdown")
	for _, id := range memberIDs {
		expect("a member's exit", r.awaitExit(id), nil)
	}
	r.start(r.present, memberIDs...)
	r.expectEverywhere(contents)
	r.stop(memberIDs...)
}
