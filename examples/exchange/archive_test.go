package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// archiveTo gives each node's config file an archive.
func (w workspace) archiveTo(location string, layout cluster.Layout) {
	for _, path := range layout.Nodes {
		text, err := os.ReadFile(path)
		require.NoError(w, err)
		require.NoError(w, os.WriteFile(path, append(text, "archive: "+location+"\n"...), 0o600))
	}
}

func TestTheArchiveGivesAnAccountsOrdersAndThePastBook(t *testing.T) {
	w := newWorkspace(t)
	layout, err := cluster.Init(filepath.Join(w.dir, "cluster"), 1)
	require.NoError(w, err)
	w.archiveTo("../archive", layout)
	node := w.start("node", "--config", layout.Nodes[0])
	for _, orders := range []string{
		"list,,,,,,ACME,\ndeposit,,,,5000,,CASH,alice\ndeposit,,,,50,,ACME,bob\nnew,1,sell,101,10,day,ACME,bob\n",
		"new,1,buy,99,10,day,ACME,alice\n",
		"new,2,buy,101,4,ioc,ACME,alice\ncancel,7,,,,,ACME,alice\n",
	} {
		w.write("orders.csv", "action,order_id,side,price,quantity,time_in_force,instrument,account\n"+orders)
		w.succeed("send", "--config", layout.Client, "--orders=orders.csv", "--reports=reports.csv")
	}
	node.signalWhen(syscall.SIGTERM, func() bool { return true })

	list := func(flags ...string) (times, orders []string) {
		for _, line := range strings.Fields(w.succeed(append([]string{"orders", "--archive=archive", "--account=alice"}, flags...)...))[1:] {
			cells := strings.SplitN(line, ",", 5)
			times, orders = append(times, cells[0]), append(orders, cells[4])
		}
		return times, orders
	}
	times, orders := list()
	require.Equal(t, []string{"deposit,,0,,,5000,,alice,CASH,,", "new,,1,buy,99,10,day,alice,ACME,,", "new,,2,buy,101,4,ioc,alice,ACME,,", "cancel,,7,,,,,alice,ACME,,"}, orders)
	_, some := list("--from", times[1], "--to", times[2])
	require.Equal(t, orders[1:2], some)
	late, err := w.command("orders", "--archive=archive", "--from=2999-01-01").CombinedOutput()
	require.NoError(t, err)
	require.Contains(t, string(late), "warning: the record ends at")

	book := func(flags ...string) string {
		_, ladder, _ := strings.Cut(w.succeed(append([]string{"watch", "--archive=archive", "--instrument=ACME"}, flags...)...), "quantity")
		return strings.Join(strings.Fields(strings.ReplaceAll(ladder, "#", "")), " ")
	}
	require.Equal(t, "sell 101 10 ---- spread 2 buy 99 10", book("--at", times[1]))
	require.Equal(t, "sell 101 6 ---- spread 2 buy 99 10", book())

	w.write("other.yaml", "cluster: other\naddresses: [\"127.0.0.1:1\"]\n")
	require.Contains(t, w.fail("watch", "--archive=archive", "--config=other.yaml"), "another cluster's")
	require.Contains(t, w.fail("watch", "--archive=archive", "--at=2999-01-01"), "the record ends at")
	require.Contains(t, w.fail("watch", "--archive=archive", "--at=14:03:07"), "a time with a zone")
	require.Contains(t, w.fail("watch", "--config", layout.Client, "--at", times[1]), "--at needs --archive")
}

func TestAnOrdersCellsStayText(t *testing.T) {
	cells := orderfile.Cells(trading.Order{Action: 200, Account: "=1+1", Instrument: trading.Symbol{0x1b, '['}})
	require.Equal(t, `200,,0,,,,,"=1+1","\x1b[",,`, strings.Join(cells, ","))
}
