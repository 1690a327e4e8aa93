package testkit

import (
	"flag"
	"runtime"
	"runtime/debug"
	"strconv"
	"testing"
)

// leastParallel keeps a small machine busy with tests that wait in real time.
const leastParallel = 6

// Main is a TestMain for such tests.
func Main(m *testing.M) {
	// The command line is read after this, so -parallel still has the last word.
	if err := flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), leastParallel))); err != nil {
		panic(err)
	}
	// Every start of a node allocates megabytes that do not live long, and giving them back to the kernel is dear.
	debug.SetGCPercent(400)
	m.Run()
}
