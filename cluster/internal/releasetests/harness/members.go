package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/releasetests/ledger"
)

const refusal = "different versions of the peer protocol"

// mixedMembers upgrades one member alone, which must be refused and must be able to go back, and then all three together.
func mixedMembers(r *rig) {
	const odd client.MemberID = 3

	r.step("three nodes of the release")
	r.create(r.released)
	r.start(r.released, memberIDs...)
	r.awaitReady()
	session := r.dial(client.SessionConfig{})
	total := 0
	add := func() {
		for range 10 {
			total++
			expect("the total", r.call(session, "add 1"), strconv.Itoa(total))
		}
	}
	add()
	r.set("band/ACME", "95..105")
	r.snapshot()
	add()
	r.expectEverywhere(must(ledger.Read(r.ctx, r.clients)))

	r.step("one member on the present build: both sides refuse")
	r.stop(odd)
	r.start(r.present, odd)
	for _, id := range memberIDs {
		r.await(fmt.Sprintf("member %d has logged %q", id, refusal), func() bool {
			return strings.Contains(string(must(os.ReadFile(r.logPath(id)))), refusal)
		})
	}
	status := func() client.MemberStatus { return must(client.Status(r.ctx, r.clients)).Members[odd-1] }
	r.await("the refused member has started", func() bool { return status().Role != client.Unreachable })

	r.step("the other two serve without it")
	_, before := r.state()
	add()
	refused := status()
	expect("the refused member is ready", refused.Ready, false)
	expect("the refused member has applied new entries", refused.AppliedPosition > before.Position, false)

	r.step("its directory starts again on the release, and catches up")
	r.stop(odd)
	r.start(r.released, odd)
	r.expectEverywhere(must(ledger.Read(r.ctx, r.clients)))
	must(client.TransferLeader(r.ctx, r.clients, odd))
	add()

	r.step("all stop, and start on the present build")
	contents := must(ledger.Read(r.ctx, r.clients))
	expect("the events", len(contents.Streams[ledger.Totals]), total)
	r.stop(memberIDs...)
	r.start(r.present, memberIDs...)
	r.expectEverywhere(contents)
	add()
	check(session.Close(r.ctx))
	r.snapshot()
	r.stop(memberIDs...)
}
