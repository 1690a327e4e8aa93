package cluster_test

import (
	"flag"
	"log"
	"runtime"
	"strconv"
	"testing"
)

// leastParallel keeps a small machine busy: most of these tests spend their time waiting for a timeout.
const leastParallel = 4

func TestMain(m *testing.M) {
	// The command line is read after this, so -parallel still has the last word.
	if err := flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), leastParallel))); err != nil {
		log.Fatal(err)
	}
	m.Run()
}
