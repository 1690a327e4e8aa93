package testkit

import (
	"flag"
	"runtime"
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
	m.Run()
}
