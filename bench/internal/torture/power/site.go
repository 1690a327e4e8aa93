package power

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/lockstep-rsm/lockstep/internal/safeguard"
)

// phase is what a node is doing when it touches its disk.
type phase string

const (
	appending phase = "append"
	// overwrite is an append by the log's asynchronous write. The others are a write and a sync.
	overwrite phase = "overwrite"
	rollover  phase = "rollover"
	snapshot  phase = "snapshot"
	install   phase = "install"
	trim      phase = "trim"
	// catalog is Pebble's own goroutines, which write for a snapshot, an install or a trim.
	catalog phase = "catalog"
	// publish is any write to the store of streams.
	publish phase = "publish"
	// ingest is a bulk commit of that store: from its table to the batch that makes it count.
	ingest phase = "ingest"
	// recovery is a start, which is mostly one after another cut.
	recovery phase = "recovery"
	// heartbeat is a running node's write to its mark. Nothing depends on that, so no trap waits for it.
	heartbeat phase = "heartbeat"
)

var phases = []phase{appending, overwrite, rollover, snapshot, install, trim, catalog, publish, ingest, recovery}

// usualAppend is the phase of most appends. A log that does not sync makes no overwrite, so no trap may wait for one.
func usualAppend() phase {
	if safeguard.Removed(safeguard.Fsync) {
		return appending
	}
	return overwrite
}

const snapshotReceiver = "(*snapshotFetcher)."

// phaseMarkers name a phase by a function on the stack. The first that matches counts, and what matches
// none is part of a snapshot. If one is renamed its phase is never hit, which fails the run.
var phaseMarkers = []struct {
	function string
	phase    phase
}{
	{"mark.(*Writer).", heartbeat},
	{".RecoverFromSnapshot", install},
	{snapshotReceiver, install},
	{"(*node).processSnapshot", install},
	{"streamstore.(*database).ingest", ingest},
	{".prepareAfter", rollover},
	{"housekeeping.(*Images).trim", trim},
	{").Overwrite:", overwrite},
	{".SaveRaftState", appending},
	{"(*confirmer).", appending},
	{"pebble/v2/record.", catalog},
	{"pebble/v2.(*DB).", catalog},
}

// site is an operation on the disk, by the whole path of calls that leads to it.
type site struct {
	phase phase
	stack *stack
}

type stack struct {
	phase            phase
	text             string
	receivesSnapshot bool
}

const stackDepth = 24

// stacks caches the symbols of the program's own code, which never change.
var stacks sync.Map

func callerStack() *stack {
	var pcs [stackDepth]uintptr
	depth := runtime.Callers(3, pcs[:])
	if known, ok := stacks.Load(pcs); ok {
		return known.(*stack)
	}
	var calls []string
	for frames, more := runtime.CallersFrames(slices.Clone(pcs[:depth])), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		calls = append(calls, fmt.Sprintf("%s:%d", strings.TrimPrefix(frame.Function, "github.com/"), frame.Line))
	}
	s := &stack{phase: snapshot, text: strings.Join(calls, " < ")}
	s.receivesSnapshot = strings.Contains(s.text, snapshotReceiver)
	for _, marker := range phaseMarkers {
		if strings.Contains(s.text, marker.function) {
			s.phase = marker.phase
			break
		}
	}
	known, _ := stacks.LoadOrStore(pcs, s)
	return known.(*stack)
}
