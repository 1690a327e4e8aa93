package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWatchAndBalancesShowWhatAFileOfAccountsDid(t *testing.T) {
	w := newWorkspace(t)
	config := w.serve("cluster")
	w.write("orders.csv", `action,order_id,side,price,quantity,time_in_force,instrument,account
list,,,,,,ACME,
deposit,,,,5000,,CASH,alice
deposit,,,,50,,ACME,bob
new,1,sell,101,10,day,ACME,bob
new,2,sell,103,20,day,ACME,bob
new,1,buy,101,4,ioc,ACME,alice
new,2,buy,99,10,day,ACME,alice
new,3,buy,98,99,day,ACME,alice
`)
	w.succeed("send", config, "--orders=orders.csv", "--reports=reports.csv")
	require.Contains(t, w.read("reports.csv"), "\n6,trade,1,buy,101,4,,,alice\n6,filled,1,sell,101,4,,,bob\n")
	require.Contains(t, w.read("reports.csv"), "\n8,rejected,3,,,,,not enough cash,alice\n")

	title, ladder, _ := strings.Cut(w.succeed("watch", config, "--instrument=acme"), "\n")
	require.Regexp(t, `^ACME as of .* UTC$`, title)
	require.Equal(t, `
side    price  quantity
sell      103        20 ##############
sell      101         6 ####
---- spread 2
buy        99        10 #######
`, ladder)
	require.Equal(t, "asset total held free CASH 4596 990 3606 ACME 4 0 4", strings.Join(strings.Fields(w.succeed("balances", config, "--account=alice")), " "))

	require.Contains(t, w.fail("watch", config, "--instrument=NONE"), "instrument is not listed")
	require.Contains(t, w.fail("balances", config, "--account=carol"), "account has had no deposit")
}
