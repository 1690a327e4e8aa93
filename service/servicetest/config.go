package servicetest

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/service"
)

// SetConfig sets a value of the live configuration, or a limit by its reserved name. It returns the reason that an
// operator would be given, if the change is refused. A panic in OnConfigCheck fails the test.
func (c *Cluster) SetConfig(name, text string, dependsOn ...string) error {
	c.t.Helper()
	c.step(func() string { return fmt.Sprintf("%s is set to %s", name, excerpt(text, 0)) })
	return c.configure(&batch.ConfigChange{Name: name, Text: text, DependsOn: dependsOn})
}

// DeleteConfig deletes a value, and returns what SetConfig does.
func (c *Cluster) DeleteConfig(name string) error {
	c.t.Helper()
	c.step(func() string { return name + " is deleted" })
	return c.configure(&batch.ConfigChange{Name: name, Delete: true})
}

func (c *Cluster) configure(change *batch.ConfigChange) error {
	c.t.Helper()
	if err := change.Check(); err != nil {
		return err
	}
	change.Since = c.config().Decided
	binary.LittleEndian.PutUint64(change.ID[:], change.Since)
	c.check(c.commit(batch.Batch{Action: batch.ClusterActionRequest{Action: schema.ActionConfigure, Change: change}}))
	if outcome := c.original.decided.Outcome; outcome.Verdict != liveconfig.Applied {
		return errors.New(outcome.Reason)
	}
	return nil
}

func (c *Cluster) config() *liveconfig.State {
	state, _ := c.original.link.Config()
	return state
}

// OnConfigCheck has the twin take a snapshot on either side of the hook. The others stay as a node would leave them.
func (s *spy) OnConfigCheck(change service.ConfigChange) error {
	var before, after bytes.Buffer
	watched := s.in.filler == twinFiller && s.OnTakeSnapshot(&before) == nil
	err := s.ClusteredService.OnConfigCheck(change)
	if watched && s.OnTakeSnapshot(&after) == nil && !bytes.Equal(before.Bytes(), after.Bytes()) {
		s.in.misuse = cmp.Or(s.in.misuse, errors.New("OnConfigCheck has changed the state, which is for OnConfigChange to do"))
	}
	if err != nil {
		s.in.note(nil, "refused the change to %s", change.Name)
	}
	return err
}
