package testkit

import (
	"runtime/metrics"
	"testing"
)

// noise covers what the runtime and the fuzzer allocate meanwhile, and small objects, which are counted late.
const noise = 4 << 20

// Bounded fails the test if do allocates much more than limit bytes. The count is the whole process's,
// so no other test may be running.
func Bounded(t testing.TB, limit int, do func()) {
	t.Helper()
	before := allocated()
	do()
	if got := allocated() - before; got > uint64(limit)+noise {
		t.Fatalf("%d bytes were allocated, where %d should do", got, limit)
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
