package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

var (
	ordersFlag  = flag.String("orders", "", "the order `FILE` for TestOperationsLeaveTheReportsAlone, which is then sent to its end at -rate")
	reportsFlag = flag.String("reports", "", "the `FILE` in which that test keeps its reports")
	rateFlag    = flag.Int("rate", 100, "orders a second during that test; the file must outlast its operations")
)

// operator runs a cluster of three processes with the lockstep command, while one process sends orders.
type operator struct {
	workspace
	tool   string
	nodes  map[client.MemberID]*process
	sender *process
}

const operatorConfig = "--config=demo/client.yaml"

func (o *operator) lockstep(args ...string) []byte {
	cmd := exec.CommandContext(o.Context(), o.tool, args...)
	cmd.Dir = o.dir
	out, err := cmd.Output()
	if failed, ok := err.(*exec.ExitError); ok { //nolint:errorlint // Output does not wrap it
		out = append(out, failed.Stderr...)
	}
	require.NoError(o, err, "lockstep %v: %s", args, out)
	return out
}

func (o *operator) startNode(id client.MemberID, flags ...string) {
	o.nodes[id] = o.start(append([]string{"node", fmt.Sprintf("--config=demo/node-%d.yaml", id)}, flags...)...)
}

// settle waits until every member is ready, and until more orders have been reported. It returns the leader.
func (o *operator) settle() client.MemberID {
	var status client.ClusterStatus
	require.NoError(o, json.Unmarshal(o.lockstep("wait", operatorConfig, "--json"), &status))
	var size int64
	if info, err := os.Stat(filepath.Join(o.dir, "reports.csv")); err == nil {
		size = info.Size()
	}
	for grown, deadline := o.reportsReach(int(size)+256), time.Now().Add(2*time.Minute); !grown(); {
		require.True(o, time.Now().Before(deadline), "no more reports come")
		select {
		case <-o.sender.ended:
			o.Fatalf("send ended before the operations did (%v); lower -rate if it succeeded: %s", o.sender.err, &o.sender.output)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return status.Leader
}

// inTurn takes each member once, and the leader whenever that has not had its turn.
func (o *operator) inTurn(do func(client.MemberID)) {
	for left := []client.MemberID{1, 2, 3}; len(left) > 0; {
		i := max(slices.Index(left, o.settle()), 0)
		do(left[i])
		left = slices.Delete(left, i, i+1)
	}
	o.settle()
}

// restart returns what the old process wrote.
func (o *operator) restart(id client.MemberID, flags ...string) string {
	node := o.nodes[id]
	require.NoError(o, node.cmd.Process.Signal(syscall.SIGTERM))
	<-node.ended
	require.NoError(o, node.err, "%s", &node.output)
	o.startNode(id, flags...)
	return node.output.String()
}

func (o *operator) replace(id client.MemberID) {
	o.lockstep("member", "replace", fmt.Sprint(id), operatorConfig, "--yes", "--no-wait")
	old := o.nodes[id]
	_ = old.cmd.Process.Signal(syscall.SIGTERM) // it may have stopped by itself, on learning of its removal
	<-old.ended
	require.NoError(o, os.RemoveAll(filepath.Join(o.dir, "demo", fmt.Sprint("node-", id))))
	o.startNode(id)
	o.lockstep("member", "add", fmt.Sprint(id), operatorConfig)
}
