package main

import (
	"bytes"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderflow"
	"github.com/lockstep-rsm/lockstep/examples/exchange/reportfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
)

// process is a command that runs beside the test.
type process struct {
	workspace
	cmd    *exec.Cmd
	output bytes.Buffer
	err    error
	ended  chan struct{}
}

func (w workspace) start(args ...string) *process {
	p := &process{workspace: w, cmd: w.command(args...), ended: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	require.NoError(w, p.cmd.Start())
	go func() {
		p.err = p.cmd.Wait()
		close(p.ended)
	}()
	w.Cleanup(func() { <-p.ended })
	return p
}

// signalWhen waits for a condition, unless the process succeeds first, and returns the process's output.
func (p *process) signalWhen(signal syscall.Signal, condition func() bool) string {
	for deadline := time.Now().Add(2 * time.Minute); !condition(); {
		require.True(p, time.Now().Before(deadline), "%v got nowhere", p.cmd.Args)
		select {
		case <-p.ended:
			require.NoError(p, p.err, "%s", &p.output)
			return p.output.String()
		case <-time.After(2 * time.Millisecond):
		}
	}
	_ = p.cmd.Process.Signal(signal) // It may have ended just now.
	<-p.ended
	return p.output.String()
}

// serve starts a cluster of one, and returns its client's --config.
func (w workspace) serve(name string) string {
	layout, err := cluster.Init(filepath.Join(w.dir, name), 1)
	require.NoError(w, err)
	w.start("node", "--config", layout.Nodes[0])
	return "--config=" + layout.Client
}

func (w workspace) reportsReach(size int) func() bool {
	return func() bool {
		info, err := os.Stat(filepath.Join(w.dir, "reports.csv"))
		return err == nil && info.Size() >= int64(size)
	}
}

// generate writes orders.csv, and returns the reports that it must give, and its trades.
func (w workspace) generate(n int) (reports string, trades []trading.Report) {
	var in, out strings.Builder
	in.WriteString("action,order_id,side,price,quantity,time_in_force\n")
	file, row := reportfile.NewWriter(&out, nil), 0
	file.WriteHeader()
	local := venue.New(venue.Reports(func(_ venue.Session, r trading.Report) {
		file.Write(row, r)
		if r.Event == trading.Trade {
			trades = append(trades, r)
		}
	}))
	for _, o := range orderflow.Generate(5, n) {
		row++
		local.Apply(venue.Sender{Session: 1}, o)
		action, timeInForce := []string{1: "new", "cancel", "modify", "reduce"}[o.Action], []string{"", "day", "ioc"}[o.TimeInForce]
		fmt.Fprintf(&in, "%s,%d,%s,%d,%d,%s\n", action, o.ID, o.Side, o.Price, o.Quantity, timeInForce)
	}
	require.NoError(w, file.Flush())
	w.write("orders.csv", in.String())
	return out.String(), trades
}

func TestSendAndDropCopyCompleteTheirFilesThroughKills(t *testing.T) {
	const kills = 5
	w := newWorkspace(t)
	want, trades := w.generate(60_000)
	config := w.serve("cluster")
	send := []string{"send", config, "--orders=orders.csv", "--reports=reports.csv", "--session=gateway"}

	db, err := sql.Open("sqlite", filepath.Join(w.dir, "fills.db")+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)")
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.Ping())
	stored := func() (legs int) {
		var cursor int
		err := db.QueryRow(`SELECT count(*), (SELECT substr(cursor, length(rtrim(cursor, '0123456789')) + 1) FROM progress) FROM fills`).Scan(&legs, &cursor)
		if err == nil { // Until the first commit, there is no table or no cursor.
			require.Zero(t, legs%2, "a trade has one leg")
			require.Equal(t, cursor-1, legs)
		}
		return legs
	}

	for kill := 1; kill <= kills; kill++ {
		sender, copier := w.start(append(send, "--rate=50000")...), w.start("dropcopy", config, "--db=fills.db")
		before := stored()
		sender.signalWhen(syscall.SIGKILL, w.reportsReach(len(want)*kill/(kills+2)))
		copier.signalWhen(syscall.SIGKILL, func() bool { n := stored(); return n > before || n >= len(trades)*kill/(kills+2) })
	}
	// A kill can also leave half a line.
	w.write("reports.csv", w.read("reports.csv")+"999,tra")
	require.Contains(t, w.succeed(send...), "Resuming")
	require.Equal(t, want, w.read("reports.csv"))
	require.Contains(t, w.succeed(send...), "Nothing was sent")
	require.Equal(t, want, w.read("reports.csv"))

	copier := w.start("dropcopy", config, "--db=fills.db")
	copier.signalWhen(syscall.SIGKILL, func() bool { return stored() >= 2*len(trades) })
	rows, err := db.Query(`SELECT t.order_id, m.order_id, t.side = 'sell', t.price, m.quantity
		FROM fills t JOIN fills m USING (trade) WHERE t.role = 'taker' AND m.role = 'maker' ORDER BY trade`)
	require.NoError(t, err)
	var got []trading.Report
	for rows.Next() {
		r := trading.Report{Event: trading.Trade, OwnMaker: true}
		require.NoError(t, rows.Scan(&r.ID, &r.Maker, &r.Side, &r.Price, &r.Quantity))
		r.Side += trading.Buy
		got = append(got, r)
	}
	require.NoError(t, rows.Err())
	require.Equal(t, trades, got)
	require.Equal(t, 2*len(trades), stored())

	require.Contains(t, w.fail("dropcopy", w.serve("other"), "--db=fills.db"), "follows another cluster")
}

func TestAResumeThatCouldRepeatOrLoseAnOrderIsRefused(t *testing.T) {
	w := newWorkspace(t)
	want, _ := w.generate(10_000)
	w.write("other.csv", sampleOrders)
	config := w.serve("cluster")
	send := func(flags ...string) []string {
		return append([]string{"send", config, "--orders=orders.csv", "--reports=reports.csv", "--session=gateway"}, flags...)
	}

	require.Contains(t, w.start(send("--rate=20")...).signalWhen(syscall.SIGINT, func() bool {
		if !w.reportsReach(200)() {
			return false
		}
		require.Contains(t, w.fail(send()...), "another process is writing it")
		return true
	}), "run the same command to go on")

	partial := w.read("reports.csv")
	for flag, refusal := range map[string]string{
		"--orders=other.csv":     "has not finished it",
		"--session=other":        "has not finished it",
		"--cancel-on-disconnect": "has not finished it",
		"--reports=other.out":    "has been used for other reports",
		w.serve("other"):         "has been restored, recovered or formatted since",
	} {
		require.Contains(t, w.fail(send(flag)...), refusal)
		require.Equal(t, partial, w.read("reports.csv"))
	}
	w.write("reports.csv", strings.Replace(partial, "accepted", "rejected", 1))
	require.Contains(t, w.fail(send()...), "has been changed or removed")

	w.write("reports.csv", partial)
	w.succeed(send()...)
	require.Equal(t, want, w.read("reports.csv"))

	// As if the last process had died between closing the session and recording that.
	w.write("reports.csv.session", strings.Replace(w.read("reports.csv.session"), `"Complete":true`, `"Complete":false`, 1))
	require.Contains(t, w.succeed(send()...), "Nothing was sent")
	require.Equal(t, want, w.read("reports.csv"))
}

func TestASessionThatEndedBeforeItsFirstReplyWasStoredIsNotStartedAgain(t *testing.T) {
	w := newWorkspace(t)
	w.write("orders.csv", sampleOrders)
	send := []string{"send", w.serve("cluster"), "--orders=orders.csv", "--reports=reports.csv", "--session=gateway"}
	w.succeed(send...)
	stored, _, found := strings.Cut(w.read("reports.csv.session"), `,"Bytes"`)
	require.True(t, found)
	w.write("reports.csv.session", stored+"}")
	require.Contains(t, w.fail(send...), "0 rows are reported, and the outcome of the rest is unknown")
}
