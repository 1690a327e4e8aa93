package workload

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

// Unwelcome starts the values that the service refuses.
const Unwelcome = "unwelcome "

// Configured is an attempt to set a value, with what its client was told. No two have the same Text.
type Configured struct {
	Set client.Set
	// Change is zero if the attempt was declined.
	Change client.Change
}

// Consulted is a read of a value. The Value is zero if there was none.
type Consulted struct {
	Asked int64
	Name  string
	Value client.Value
}

func (r *replica) OnConfigCheck(c service.ConfigChange) error {
	if strings.HasPrefix(c.Text, Unwelcome) {
		return errors.New("it is unwelcome")
	}
	return nil
}

func (r *replica) OnConfigChange(c service.ConfigChange) {
	r.run(Call{Hook: OnConfig, Config: c.ConfigValue}, nil, nil)
}

// A configurer reads a value and sets it, in a race with those of other processes. One of the values is a limit.
func init() {
	addKind(kind{name: "configurer", run: func(ctx context.Context, u *user) error {
		defer u.pause(ctx, 3)
		set, config := client.Set{Name: "value", Text: fmt.Sprint(u.name, " ", history.Now())}, u.cluster
		switch u.random.IntN(8) {
		case 0:
			set.Text = Unwelcome + set.Text
		case 1, 2:
			// The digits after the point set the text apart, and change the size by less than a byte.
			set = client.Set{Name: "lockstep.max_message_bytes", Text: fmt.Sprintf("%d.000%dKiB", 1024+u.random.IntN(1024), history.Now())}
		}
		read := Consulted{Asked: history.Now(), Name: set.Name}
		var err error
		done := u.await(u.name, Waited{For: "a value", Read: true})
		read.Value, err = client.GetValue(ctx, config, set.Name)
		done()
		if err != nil && !errors.Is(err, client.ErrNoValue) {
			return err
		}
		u.record(read)
		if u.random.IntN(2) == 0 {
			set.IfVersion = &read.Value.Version
		}
		done = u.awaitWrite("a change of a value")
		change, err := client.SetValue(ctx, config, set)
		done()
		if err != nil && !errors.Is(err, client.ErrDeclined) {
			return err
		}
		u.record(Configured{Set: set, Change: change})
		return nil
	}})
}
