package check

import (
	"fmt"
	"strings"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
)

func init() {
	add("config", configChanges)
	add("config-reads", configReads)
}

// configChanges: each is made once at most, in the order of the versions, and its client is told the truth.
func configChanges(e *evidence) error {
	type made struct {
		workload.Call
		replaced uint64
	}
	byText, versions := map[string]made{}, map[string]uint64{}
	for _, call := range e.calls {
		if call.Hook != workload.OnConfig {
			continue
		}
		c := call.Config
		if _, again := byText[c.Text]; again || c.Version != uint64(len(byText)+1) || strings.HasPrefix(c.Text, workload.Unwelcome) {
			return fmt.Errorf("the change %+v at %v is a repeat, is out of turn, or was refused", c, call.Position)
		}
		byText[c.Text], versions[c.Name] = made{call, versions[c.Name]}, c.Version
	}
	for _, told := range history.Of[workload.Configured](e.History) {
		call, wasMade := byText[told.Set.Text]
		if call.Config.Version != told.Change.Version || call.Position.Entry != told.Change.Position {
			return fmt.Errorf("a client was told %+v of %q, and the service got %+v at %v", told.Change, told.Set.Text, call.Config, call.Position)
		}
		if want := told.Set.IfVersion; wasMade && want != nil && *want != call.replaced {
			return fmt.Errorf("the change %+v was for version %d, and replaced version %d", call.Config, *want, call.replaced)
		}
	}
	return nil
}

// configReads: a read gives a value that was set, and none older than any replica had before it was asked.
func configReads(e *evidence) error {
	var changes []workload.Applied
	for _, a := range e.applied {
		if a.Call.Hook == workload.OnConfig {
			changes = append(changes, a)
		}
	}
	for _, read := range history.Of[workload.Consulted](e.History) {
		genuine := read.Value.Version == 0
		for i := range changes {
			c := changes[i].Call.Config
			if c.Name != read.Name {
				continue
			}
			if changes[i].At < read.Asked && c.Version > read.Value.Version {
				return fmt.Errorf("the read %+v is stale: version %d had been applied before it was asked", read, c.Version)
			}
			genuine = genuine || (c.Version == read.Value.Version && c.Text == read.Value.Text)
		}
		if !genuine {
			return fmt.Errorf("the read %+v gave a value that was never set", read)
		}
	}
	return nil
}
