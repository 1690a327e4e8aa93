package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type (
	// Value is a value of the live configuration. See [lockstep.Value].
	Value = lockstep.Value
	// Change is an item in the live configuration's history. See [lockstep.Change].
	Change = lockstep.Change
)

var (
	// ErrNoValue means that there is no value of that name. From DeleteValue it also matches ErrDeclined.
	ErrNoValue = errors.New("no such value")
	// ErrConflict is the ErrDeclined of a value that is not at the version asked for, or that another has changed
	// since the call began.
	ErrConflict = errors.New("conflict")
	// ErrUnknownOutcome means that a change may have been made, or may yet be, unless the value is changed first.
	// After any other error it has not been made, and never will be.
	ErrUnknownOutcome = errors.New("the outcome is unknown")
)

// Set is a request to set a value.
type Set struct {
	// Name has up to 100 ASCII letters, digits and ._-/: and Text up to 2 KiB of UTF-8.
	Name, Text string
	// DependsOn names up to 8 values that must exist, and then cannot be deleted before this one. It replaces the old list.
	DependsOn []string
	// IfVersion, unless nil, is the version that the value must be at, or 0 if it must not exist.
	IfVersion *uint64
}

// Values is a part of the live configuration, all at one Version.
type Values struct {
	// Version is that of the whole configuration.
	Version uint64 `json:"version"`
	// Values is in the order of the names.
	Values []Value `json:"values"`
	// Limits has Lockstep's limits in force by their reserved names, whether or not a value sets them.
	Limits map[string]int64 `json:"limits,omitempty"`
}

// ChangeLog is the changes that the cluster still keeps.
type ChangeLog struct {
	// Changes is oldest first.
	Changes []Change `json:"changes"`
	// Trimmed is the version up to which changes have been dropped.
	Trimmed uint64 `json:"trimmed"`
}

// GetValue reflects every change that was made before the call, as do the other reads. So it needs a leader.
func GetValue(ctx context.Context, config Config, name string) (Value, error) {
	if err := batch.CheckConfigName(name); err != nil {
		return Value{}, err
	}
	answer, err := readConfig(ctx, config, wire.CommandConfigGet, name)
	if err != nil {
		return Value{}, err
	}
	if len(answer.Values) > 0 {
		return answer.Values[0], nil
	}
	if limit, isLimit := answer.Limits[name]; isLimit {
		return Value{}, fmt.Errorf("%w: %s is not set, so a leader's file decides, and it is %d", ErrNoValue, name, limit)
	}
	return Value{}, fmt.Errorf("%w: %s", ErrNoValue, name)
}

// ListValues returns the values whose names start with a prefix, which may be empty.
func ListValues(ctx context.Context, config Config, prefix string) (Values, error) {
	answer, err := readConfig(ctx, config, wire.CommandConfigList, prefix)
	return Values{Version: answer.Version, Values: append([]Value{}, answer.Values...), Limits: answer.Limits}, err
}

// ValueHistory returns the changes to one value or, if the name is empty, to all.
func ValueHistory(ctx context.Context, config Config, name string) (ChangeLog, error) {
	answer, err := readConfig(ctx, config, wire.CommandConfigHistory, name)
	return ChangeLog{Changes: append([]Change{}, answer.Changes...), Trimmed: answer.Trimmed}, err
}

func readConfig(ctx context.Context, config Config, command, name string) (answer wire.ConfigAnswer, err error) {
	if err := batch.CheckConfigName(name); err != nil && name != "" {
		return answer, err
	}
	err = leaderRequest{command: command, args: wire.ConfigQuery{Name: name}}.send(ctx, config, &answer)
	return answer, err
}

// SetValue needs an admin, and returns once the leader's service has had the change. If the leader fails meanwhile
// it asks the next, and the change is made once. A refusal, by Lockstep or by the service, matches ErrDeclined.
func SetValue(ctx context.Context, config Config, set Set) (Change, error) {
	return changeValue(ctx, config, wire.ConfigChange{Name: set.Name, Text: []byte(set.Text), DependsOn: set.DependsOn, IfVersion: set.IfVersion})
}

// DeleteValue is as SetValue. It is refused while another value depends on this one.
func DeleteValue(ctx context.Context, config Config, name string, ifVersion *uint64) (Change, error) {
	return changeValue(ctx, config, wire.ConfigChange{Name: name, Delete: true, IfVersion: ifVersion})
}

func changeValue(ctx context.Context, config Config, change wire.ConfigChange) (Change, error) {
	form := batch.ConfigChange{Name: change.Name, Text: string(change.Text), DependsOn: change.DependsOn}
	if err := form.Check(); err != nil {
		return Change{}, fmt.Errorf("%w: %w", ErrDeclined, err)
	}
	begun, err := readConfig(ctx, config, wire.CommandConfigBegin, change.Name)
	if err != nil {
		return Change{}, err
	}
	change.Since, change.ID = begun.Decided, make([]byte, len(form.ID))
	_, _ = rand.Read(change.ID) // it never fails
	var outcome liveconfig.Outcome
	if err := (leaderRequest{command: wire.CommandConfigChange, args: change}).send(ctx, config, &outcome); err != nil {
		// Even a refusal says nothing of the attempts before it.
		return Change{}, fmt.Errorf("%w; see the history of %s: %w", ErrUnknownOutcome, change.Name, err)
	}
	switch reason := wire.Printable(outcome.Reason); outcome.Verdict {
	case liveconfig.Applied:
		return outcome.Change, nil
	case liveconfig.Conflict:
		return Change{}, fmt.Errorf("%w: %w: %s", ErrDeclined, ErrConflict, reason)
	case liveconfig.NotFound:
		return Change{}, fmt.Errorf("%w: %w: %s", ErrDeclined, ErrNoValue, change.Name)
	case liveconfig.Refused:
		return Change{}, fmt.Errorf("%w: %s", ErrDeclined, reason)
	default:
		return Change{}, fmt.Errorf("%w; see the history of %s: %s", ErrUnknownOutcome, change.Name, reason)
	}
}
