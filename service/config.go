package service

import (
	"errors"
	"fmt"
	"iter"
	"runtime/debug"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
)

// Limits bound the replicated state. See [lockstep.Limits].
type Limits = lockstep.Limits

// ConfigValue is a value of the live configuration.
type ConfigValue struct {
	// Name is the value's name, and Text is what it is set to.
	Name, Text string
	// Version is the number of the change that set it.
	Version uint64
}

// ConfigChange sets or deletes a value. The service may keep it.
type ConfigChange struct {
	// ConfigValue is the value as the change would leave it.
	ConfigValue
	// Deleted says that the change deletes the value.
	Deleted bool
	// DependsOn names values that exist, and cannot be deleted before this one.
	DependsOn []string
	// Principal is the admin who asks, or empty in a cluster without authentication.
	Principal string
	// Limits are those in force after the change. Only a name that starts with "lockstep." changes them.
	Limits Limits
}

func (r *replica) Limits() Limits { return r.limits }

func (r *replica) Config(name string) (ConfigValue, bool) {
	if v := r.config.Get(name); v != nil {
		return configValue(v), true
	}
	return ConfigValue{}, false
}

func (r *replica) ConfigValues(prefix string) iter.Seq[ConfigValue] {
	return func(yield func(ConfigValue) bool) {
		for _, v := range r.config.List(prefix) {
			if !yield(configValue(v)) {
				return
			}
		}
	}
}

func configValue(v *lockstep.Value) ConfigValue {
	return ConfigValue{Name: v.Name, Text: v.Text, Version: v.Version}
}

func configChange(c lockstep.Change, limits Limits) ConfigChange {
	return ConfigChange{ConfigValue: configValue(&c.Value), Deleted: c.Deleted, DependsOn: slices.Clone(c.DependsOn), Principal: c.By, Limits: limits}
}

// configure applies or refuses a change to the live configuration. A repeated request gets its earlier outcome, and changes nothing.
func (r *replica) configure(request *batch.ConfigChange, version1 bool) (answer control.ConfigDecided) {
	before := r.config
	next, outcome := before.Decide(request, liveconfig.Stamp{Position: r.position.Entry, Time: r.Time()}, func(c lockstep.Change, limits Limits) error {
		if version1 && liveconfig.IsQuota(c.Name) {
			return errors.New("the build that wrote this entry had no such limit, and refused it")
		}
		if err := r.checkLowering(limits); err != nil {
			return err
		}
		if r.skipsNext(batch.HookConfigChange) {
			return errors.New("it made the service panic in OnConfigChange, and has been quarantined")
		}
		return r.runConfigCheck(configChange(c, limits), &answer.Panic)
	})
	r.setConfig(next)
	answer.Outcome, answer.State = outcome, next
	if next == before {
		return answer
	}
	c := outcome.Change
	r.digest = r.digest.with(tagConfig, uint64(outcome.Verdict), c.Version, textChecksum(c.Name), textChecksum(c.Text), uint64(next.Len()))
	for _, name := range c.DependsOn {
		r.digest = r.digest.with(textChecksum(name))
	}
	if outcome.Verdict == liveconfig.Applied {
		r.call(hookCall{hook: batch.HookConfigChange, name: c.Name}, nil, func() { r.service.OnConfigChange(configChange(c, r.limits)) })
		r.leave()
	}
	return answer
}

// runConfigCheck calls OnConfigCheck, and treats a panic as a refusal. Otherwise one mistyped value could stop every
// replica, and stop it again at each restart.
func (r *replica) runConfigCheck(change ConfigChange, panicked *string) (err error) {
	r.applying = false
	defer func() {
		r.applying = true
		if value := recover(); value != nil {
			*panicked, err = fmt.Sprintf("%v\n%s", value, debug.Stack()), errors.New("the service panicked in OnConfigCheck; see the leader's log")
		}
	}()
	if err := r.service.OnConfigCheck(change); err != nil {
		return errors.New("the service refused it: " + err.Error())
	}
	return nil
}

// setBaseLimits puts in force the limits from a new leader's settings. It changes nothing, and returns why, if they conflict
// with limits in the live configuration or are too low for what is queued.
func (r *replica) setBaseLimits(base Limits) error {
	next, err := r.config.WithBase(base)
	if err == nil {
		err = r.checkLowering(next.Limits)
	}
	if err == nil {
		r.setConfig(next)
	}
	return err
}

func (r *replica) setConfig(config *liveconfig.State) {
	if config.Limits.MaxMessageBytes > r.limits.MaxMessageBytes {
		for _, s := range r.sessions.ordered {
			s.maxMessage = max(s.maxMessage, config.Limits.MaxMessageBytes)
		}
	}
	r.config, r.limits = config, config.Limits
}

// checkLowering refuses a limit that would close a session, or drop a reply, for what was allowed until now. It
// leaves half of the new limit for the replies to the messages that are on their way.
func (r *replica) checkLowering(to Limits) error {
	if to.OutboxTotalBytes < r.limits.OutboxTotalBytes && r.outboxBytes > to.OutboxTotalBytes/2 {
		return fmt.Errorf("the outboxes hold %d bytes, above half of an outbox_total_bytes of %d; try again when they have drained", r.outboxBytes, to.OutboxTotalBytes)
	}
	if to.OutboxHardBytes >= r.limits.OutboxHardBytes {
		return nil
	}
	half := to.OutboxHardBytes / 2
	if queued := int64(r.selfMessages.Size()); queued > half {
		return fmt.Errorf("the service's messages to itself take %d bytes, above half of an outbox_hard_bytes of %d", queued, to.OutboxHardBytes)
	}
	for s := range r.Sessions() {
		if held := int64(s.outbox.Held()); held > half {
			return fmt.Errorf("session %d has %d bytes of replies, above half of an outbox_hard_bytes of %d; try again when they have drained", s.ID(), held, to.OutboxHardBytes)
		}
		if s.maxMessage > half {
			return fmt.Errorf("session %d began when messages could have %d bytes, above half of an outbox_hard_bytes of %d; try again when it has ended", s.ID(), s.maxMessage, to.OutboxHardBytes)
		}
	}
	return nil
}
