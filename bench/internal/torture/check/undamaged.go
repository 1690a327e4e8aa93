package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
)

func init() { add("undamaged", undamaged) }

var reportsDamage = regexp.MustCompile(`level=(WARN|ERROR) .*(damaged|missing|made again|are dropped|older copy|bad frame|snapshot failed|other events|differently)`)

// undamaged: no node reports damage. A node repairs much by itself, which would hide a missing sync from
// the other checks, and most of the faults are no more than a crash.
func undamaged(e *evidence) error {
	harmed := history.Of[workload.Harmed](e.History)
	for _, line := range history.Of[workload.Logged](e.History) {
		isOfHarmed := func(h workload.Harmed) bool {
			return strings.Contains(line.Text, "older copy") && strings.HasSuffix(line.Text, fmt.Sprint(" peer=", h.Member))
		}
		if !line.Excused && !slices.ContainsFunc(harmed, isOfHarmed) && reportsDamage.MatchString(line.Text) {
			return fmt.Errorf("member %d logged: %s", line.Member, line.Text)
		}
	}
	return nil
}
