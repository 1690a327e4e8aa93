package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

const playVariable = "EXCHANGE_TEST_PLAYS_MAIN"

// TestMain lets the test binary play the exchange, so that tests run real processes without building one.
func TestMain(m *testing.M) {
	if os.Getenv(playVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// workspace is a directory to run the exchange in, with a temporary directory of its own.
type workspace struct {
	*testing.T
	dir, temp string
}

// newWorkspace makes the test a parallel one, since it will mostly be waiting for elections.
func newWorkspace(t *testing.T) workspace {
	t.Parallel()
	return workspace{T: t, dir: t.TempDir(), temp: t.TempDir()}
}

func (w workspace) command(args ...string) *exec.Cmd {
	executable, err := os.Executable()
	require.NoError(w, err)
	cmd := exec.CommandContext(w.Context(), executable, args...)
	cmd.Dir = w.dir
	cmd.Env = append(os.Environ(), playVariable+"=1", "TMPDIR="+w.temp)
	return cmd
}

// succeed returns the command's output. Away from a terminal, there must be nothing on standard error.
func (w workspace) succeed(args ...string) string {
	var stderr bytes.Buffer
	cmd := w.command(args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(w, err, "%s%s", stdout, &stderr)
	require.Empty(w, stderr.String())
	w.requireNoTemporaryFiles()
	return string(stdout)
}

func (w workspace) fail(args ...string) string {
	output, err := w.command(args...).CombinedOutput()
	require.EqualError(w, err, "exit status 1", "%s", output)
	w.requireNoTemporaryFiles()
	return string(output)
}

func (w workspace) requireNoTemporaryFiles() {
	left, err := os.ReadDir(w.temp)
	require.NoError(w, err)
	require.Empty(w, left)
}

func (w workspace) write(name, text string) {
	require.NoError(w, os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o600))
}

func (w workspace) read(name string) string {
	text, err := os.ReadFile(filepath.Join(w.dir, name))
	require.NoError(w, err)
	return string(text)
}

const sampleOrders = `action,order_id,side,price,quantity,time_in_force
new,1,sell,101,10,day
new,2,sell,100,5,day
new,3,buy,101,0,day
reduce,1,,,4,
new,4,buy,101,20,ioc
cancel,2,,,,
new,5,buy,9000000000,9000000000,day
`

const sampleReports = `row,event,order_id,side,price,quantity,maker_id,reason
1,accepted,1,sell,101,10,,
2,accepted,2,sell,100,5,,
3,rejected,3,,,,,quantity is not positive
4,reduced,1,sell,101,6,,
5,accepted,4,buy,101,20,,
5,trade,4,buy,100,5,2,
5,trade,4,buy,101,6,1,
5,cancelled,4,buy,101,9,,
6,rejected,2,,,,,order is not resting
7,rejected,5,,,,,price times quantity overflows
`

func TestAMistakeIsNamedBeforeAnyFileIsTouched(t *testing.T) {
	w := newWorkspace(t)
	w.write("orders.csv", sampleOrders)
	w.write("bad.csv", sampleOrders+"new,6,buy,cheap,1,day\n")
	w.write("reports.csv", "earlier reports")
	w.write("small.yaml", "dir: data\nlimits: {max_message_bytes: 100}\n")
	w.write("tight.yaml", "dir: data\nlimits: {outbox_total_bytes: 512MiB}\n")
	require.NoError(t, os.Symlink("orders.csv", filepath.Join(w.dir, "link.csv")))

	for want, args := range map[string][]string{
		`orders "bad.csv": line 9, column 4 (price): "cheap"`: {"run", "--orders=bad.csv", "--reports=reports.csv"},
		"absent.csv: no such file":                            {"run", "--orders=absent.csv", "--reports=reports.csv"},
		"is the same file as --orders":                        {"run", "--orders=orders.csv", "--reports=link.csv"},
		"is the same file as --config":                        {"send", "--config=reports.csv", "--orders=orders.csv", "--reports=reports.csv"},
		"--kill-leader is -1":                                 {"run", "--orders=orders.csv", "--reports=reports.csv", "--kill-leader=-1"},
		"--rate is 0":                                         {"send", "--config=c.yaml", "--orders=orders.csv", "--reports=reports.csv", "--rate=0"},
		`"reports" not set`:                                   {"run", "--orders=orders.csv"},
		"the exchange needs 65536":                            {"node", "--config=small.yaml"},
		"is not an account name":                              {"dropcopy", "--config=c.yaml", "--db=reports.csv", "--account=*"},
		"is not a symbol":                                     {"watch", "--config=c.yaml", "--instrument=A/B"},
		"the exchange needs 1073741824":                       {"node", "--config=tight.yaml"},
		"absent.yaml":                                         {"node", "--config=absent.yaml"},
	} {
		require.Contains(t, w.fail(args...), want)
		require.Equal(t, "earlier reports", w.read("reports.csv"))
		require.Equal(t, sampleOrders, w.read("orders.csv"))
	}
}
