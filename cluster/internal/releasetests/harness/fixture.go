package main

import (
	"archive/zip"
	"compress/flate"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/releasetests/ledger"
)

// fixtureTime is where the nodes' clocks start. It is long past, so a fixture is old from the day that it is made.
var fixtureTime = time.Date(2020, time.January, 6, 9, 0, 0, 0, time.UTC)

// history is one cluster of a fixture while it is being written.
type history struct {
	*rig
	name            string
	trader, gateway *client.Session
	unacked         []client.Reply
}

// writeFixture writes the archive that package releasetests describes.
func writeFixture(r *rig) {
	check(os.MkdirAll(r.fixturePath("printed"), 0o700))
	clock := "-clock-offset=" + time.Until(fixtureTime).String()

	r.step("a cluster that is backed up, and stops in good order")
	r.nodeFlags = []string{clock, "-segment-bytes=8192"}
	h := newHistory(r, "stopped")
	check(os.Rename(h.backUpOnceReported(), r.fixturePath("backup")))
	r.store("backup", h.record(), "backup")
	record := h.finish()
	r.stop(memberIDs...)
	h.storeDirectories(record)

	r.step("a cluster that is killed")
	r.nodeFlags = []string{clock}
	h = newHistory(r, "killed")
	h.backUpOnceReported()
	record = h.finish()
	r.kill(memberIDs...)
	h.storeDirectories(record)

	r.step("the archive")
	file := must(os.Create(r.out))
	archive := zip.NewWriter(file)
	// It is compressed as a whole afterwards, since the members' files are much alike.
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.NoCompression) })
	check(archive.AddFS(os.DirFS(r.fixturePath(""))))
	check(archive.Close())
	check(file.Close())
}

func (r *rig) fixturePath(name string) string { return filepath.Join(r.root, "archive", name) }

func newHistory(r *rig, name string) *history {
	h := &history{rig: r, name: name}
	h.format()
	r.start(r.released, memberIDs...)
	r.awaitReady()
	h.trader, h.gateway = r.dial(client.SessionConfig{}), r.dial(client.SessionConfig{Name: "gateway", ManualAcks: true})
	h.beforeImages()
	h.backUpOnceReported()
	r.snapshot()
	h.trade(10)
	h.backUpOnceReported()
	r.set("band/ACME", "90..110", "instrument/ACME")
	r.snapshot()
	h.afterImages()
	return h
}

// format gives the members addresses that nothing else is likely to use, since they try them whenever the fixture is opened.
func (h *history) format() {
	h.dir, h.clients = filepath.Join(h.root, h.name), client.Config{Cluster: h.name}
	var members []cluster.Member
	for _, id := range memberIDs {
		m := cluster.Member{ID: id, ClientAddress: fmt.Sprintf("127.83.0.%d:1783", id), PeerAddress: fmt.Sprintf("127.83.0.%d:1784", id)}
		members, h.clients.Addresses = append(members, m), append(h.clients.Addresses, m.ClientAddress)
	}
	check(os.MkdirAll(h.dir, 0o700))
	for _, id := range memberIDs {
		config := cluster.Config{Cluster: h.name, ID: id, Dir: h.dataPath(id), Members: members}
		check(os.WriteFile(h.configPath(id), must(yaml.Marshal(config)), 0o600))
	}
	check(cluster.Format(h.ctx, h.configs()...))
}

func (h *history) configs() (configs []cluster.Config) {
	for _, id := range memberIDs {
		configs = append(configs, must(cluster.LoadConfig(h.configPath(id))))
	}
	return configs
}

func (h *history) beforeImages() {
	h.set("instrument/ACME", "Acme Holdings")
	h.set("band/ACME", "95..105", "instrument/ACME")
	h.set("lockstep.max_sessions", "500")
	h.call(h.trader, "timer %d 1ms", ledger.FiredTimer)
	h.call(h.trader, "timer %d %dh", ledger.DistantTimer, 200*365*24)
	h.await("the timer has fired", func() bool {
		var fired []uint64
		must(ledger.Query(h.ctx, h.clients, ledger.QueryFired, &fired))
		return len(fired) == 1
	})
	// This is enough for a short segment to fill, and be trimmed.
	for range 40 {
		h.call(h.trader, "cancel 0")
	}
	h.trade(1)
	h.trade(2)
	check(h.gateway.Ack(h.unacked[0].Number))
	h.unacked = h.unacked[1:]
	h.trade(3)
}

func (h *history) afterImages() {
	h.call(h.trader, "timer %d 24h", ledger.OverdueTimer)
	h.call(h.trader, "later 7")
	h.set("halt/ACME", "news pending")
	must(client.DeleteValue(h.ctx, h.clients, "halt/ACME", nil))
	must(client.Suspend(h.ctx, h.clients))
	must(client.Resume(h.ctx, h.clients))
	check(client.AddMember(h.ctx, h.clients, client.MemberChange{ID: 4, NonVoter: true, NoWait: true}))
	check(client.RemoveMember(h.ctx, h.clients, client.MemberChange{ID: 4}))
	must(client.TransferLeader(h.ctx, h.clients, 0))
	h.trade(20)
	h.quarantine()
	h.call(h.trader, ledger.LateMessage)
	h.trade(30)
}

// trade has both sessions add, and leaves the gateway's reply unacked.
func (h *history) trade(n int) {
	h.call(h.trader, "add %d", n)
	must(h.gateway.Send(h.ctx, fmt.Appendf(nil, "add %d", n)))
	h.unacked = append(h.unacked, must(h.gateway.Receive(h.ctx)))
	check(h.gateway.Flush(h.ctx))
}

func (h *history) quarantine() {
	sender := h.dial(client.SessionConfig{})
	must(sender.Send(h.ctx, []byte("poison")))
	h.await("the message has stopped a member", func() bool { return slices.ContainsFunc(memberIDs, h.hasExited) })
	h.signal(syscall.SIGTERM, memberIDs)
	for _, id := range memberIDs {
		_ = h.awaitExit(id) // it has failed if it got as far as the message
	}
	must(cluster.Quarantine(h.ctx, cluster.QuarantineRequest{Nodes: h.configs(), Reason: "it panics"}))
	h.start(h.released, memberIDs...)
	h.awaitReady()
	_, err := sender.Receive(h.ctx)
	closed, ok := errors.AsType[*client.ClosedError](err)
	expect("the sender's session is closed by the quarantine", ok && closed.Reason.Cause == client.Quarantined, true)
}

// backUpOnceReported waits until the log has every member's report on all output so far, and returns the backup that shows it.
func (h *history) backUpOnceReported() string {
	events := must(ledger.Read(h.ctx, h.clients)).Streams[ledger.Totals]
	path := filepath.Join(h.dir, "backup")
	h.await("the members have reported", func() bool {
		check(os.RemoveAll(path))
		must(client.Backup(h.ctx, h.clients, path, client.BackupOptions{}))
		reported := map[client.MemberID]bool{}
		for line := range strings.Lines(h.output(h.command, "log", "dump", path, "--json")) {
			var entry struct {
				Report struct {
					Member   client.MemberID
					Position client.Position
					Of       string
				}
			}
			check(json.Unmarshal([]byte(line), &entry))
			if entry.Report.Of == "output" && entry.Report.Position >= events[len(events)-1].Entry {
				reported[entry.Report.Member] = true
			}
		}
		return len(reported) == len(memberIDs)
	})
	return path
}

// finish adds messages that are acknowledged just before the end, when nobody has reported on them.
func (h *history) finish() ledger.Record {
	h.trade(40)
	record := h.record()
	h.trader.Detach()
	h.gateway.Detach()
	return record
}

func (h *history) record() ledger.Record {
	_, answer := h.state()
	return ledger.Record{
		Cluster:    h.name,
		Contents:   must(ledger.Read(h.ctx, h.clients)),
		Quarantine: h.awaitReady().Members[0].Quarantine,
		Cursor:     answer.Cursors[ledger.Totals],
		Gateway: ledger.Gateway{
			Name: "gateway", ID: h.gateway.ID(), Incarnation: h.gateway.Incarnation(), Applied: h.gateway.Applied(), Unacked: h.unacked,
		},
	}
}

func (h *history) storeDirectories(record ledger.Record) {
	check(os.Mkdir(h.fixturePath(h.name), 0o700))
	var paths []string
	for _, id := range memberIDs {
		path := filepath.Join(h.name, filepath.Base(h.dataPath(id)))
		check(os.Rename(h.dataPath(id), h.fixturePath(path)))
		paths = append(paths, path)
	}
	h.store(h.name, record, paths...)
}

// store adds what the release reads in the files: a replay of each path, and what its commands print for the first.
func (r *rig) store(name string, record ledger.Record, paths ...string) {
	for _, path := range paths {
		result := must(cluster.Replay(r.ctx, cluster.ReplayOptions{Dir: r.fixturePath(path)}, ledger.New))
		replay := ledger.Replay{
			Path: path, From: result.From, To: result.To, Checked: result.Checked, Last: result.Last, State: result.Service.(*ledger.Service).State,
		}
		for _, image := range result.Images {
			replay.Images = append(replay.Images, image.Position)
		}
		record.Replays = append(record.Replays, replay)
	}
	check(os.WriteFile(r.fixturePath(name+".json"), must(json.Marshal(record)), 0o600))
	for _, verb := range []string{"dump", "verify"} {
		printed := r.output(r.command, "log", verb, r.fixturePath(paths[0]), "--json")
		check(os.WriteFile(r.fixturePath(fmt.Sprintf("printed/%s.log-%s", name, verb)), []byte(printed), 0o600))
	}
}
