package check

import (
	"fmt"
	"regexp"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
)

func init() { add("undamaged", undamaged) }

var reportsDamage = regexp.MustCompile(`level=(WARN|ERROR) .*(damaged|missing|made again|are dropped|older copy|bad frame|snapshot failed|other events|differently)`)

// undamaged: no node reports damage. A node repairs much by itself, which would hide a missing sync from
// the other checks, and none of the faults is more than a crash.
func undamaged(e *evidence) error {
	for _, line := range history.Of[workload.Logged](e.History) {
		if !line.Excused && reportsDamage.MatchString(line.Text) {
			return fmt.Errorf("member %d logged: %s", line.Member, line.Text)
		}
	}
	return nil
}
