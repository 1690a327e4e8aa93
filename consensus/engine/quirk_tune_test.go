package engine

import (
	"reflect"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/lni/dragonboat/v4"
	"github.com/stretchr/testify/assert"
)

// A linkname to a variable that is gone still links, and one whose meaning has changed does too.
func TestTheLinknameIsForThisVersionOfDragonboat(t *testing.T) {
	entry := reflect.ValueOf(dragonboat.NewNodeHost).Pointer()
	file, _ := runtime.FuncForPC(entry).FileLine(entry)
	assert.Contains(t, file, "dragonboat/v4@v4.0.0-20250723143628-076c7f6497dc/", "check tune.go against internal/raft/inmemory.go")
}

func TestALoneEntryCostsNoLargeSlice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const entries = 200
		r := newRig(t, 1, 1).start().lead()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range entries {
			r.Propose([]byte("entry"))
			synctest.Wait()
		}
		runtime.ReadMemStats(&after)
		assert.Less(t, (after.TotalAlloc-before.TotalAlloc)/entries, uint64(20<<10))
	})
}
