// Package removal shows that the torture run can fail. It builds the bench with one safeguard cut out of
// a copy of the source, and demands that a check notices. The product has no switch for any of this.
package removal

// removal is one safeguard, and how to expose its absence.
type removal struct {
	name    string
	patches []patch
	// args are for "bench torture". They pick the faults that the safeguard is there for.
	args string
	// checks are those that name the harm. Any other violation, such as a crash, does not count.
	checks []string
}

// patch replaces the one match of a regular expression in a file.
type patch struct{ file, old, new string }

// A broken cluster may never serve again, which is not what these runs wait to see.
const brief = " --duration 6s --patience 5s"

var removals = []removal{
	{
		// Only that of an append. A kill leaves the page cache, so it takes a power cut to tell.
		name:    "the fsync",
		patches: []patch{{"log/pages.go", `f\.writeDurably\(p\.write, p\.start\)`, `f.writeAt(p.write, p.start)`}},
		args:    "--power-cuts 10",
		checks:  []string{"promises", "acknowledged"},
	},
	{
		// The duplicate check drops the messages in a stale or repeated batch, so what shows is a repeated
		// NewLeadershipTerm.
		name:    "the fence",
		patches: []patch{{"internal/batch/fence.go", `if (b\.Term != entryTerm \|\| .*) \{`, `if false && ($1) {`}},
		args:    "--faults slow-election" + brief,
		checks:  []string{"terms"},
	},
	{
		// The log's reader has a bound of its own, which would stop the node. The agent is also woken by
		// an append, as it would be if there were no commit position to wait for.
		name: "the commit bound",
		patches: []patch{
			{"consensus/engine/reader.go", `return r\.log\.CommitPosition\(\)`, `_, last := r.log.Range(); return last`},
			{"log/reader.go", `commit := l\.CommitPosition\(\)`, `commit := ids.Position(math.MaxInt64)`},
			{"log/append.go", `func \(l \*Log\) Append\(step Step\) error \{`, `$0 defer l.Commit(0)`},
		},
		args:   "--faults partition,one-way" + brief,
		checks: []string{"agreement", "acknowledged", "linearizable"},
	},
	{
		// It has two halves, each of which masks the loss of the other: a run counts only if it is from the
		// session's newest connection, and a message only if its number is the next.
		name: "the duplicate check",
		patches: []patch{
			{"service/apply.go", `in\.Epoch != s\.epoch`, `false`},
			{"service/apply.go", `number != s\.applied\+1`, `false`},
		},
		args:   "--faults stragglers" + brief,
		checks: []string{"messages"},
	},
	{
		// Each member then releases its own output, as with ignore_divergence.
		name:    "confirmation",
		patches: []patch{{"internal/confirm/tally.go", `case t\.ignore:`, `case true:`}},
		args:    "--faults wrong-replica" + brief,
		checks:  []string{"replies", "streams", "linearizable", "sessions"},
	},
	{
		// A member whose disk is harmed then votes like any other.
		name:    "doubt",
		patches: []patch{{"consensus/engine/doubt.go", `if reason != "" \{`, `if false {`}},
		args:    "--faults harmed-disk" + brief,
		checks:  []string{"acknowledged", "agreement", "linearizable", "replies"},
	},
}
