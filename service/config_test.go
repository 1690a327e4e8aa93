package service

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func (s *script) OnConfigCheck(c ConfigChange) error {
	switch c.Text {
	case "bad":
		return errors.New("it is bad")
	case "meddle":
		return s.Offer(nil)
	}
	return nil
}

func (s *script) OnConfigChange(c ConfigChange) {
	now, _ := s.Config(c.Name)
	s.note("config %s: %q at version %d", c.Name, now.Text, c.Version)
}

func configure(c batch.ConfigChange) batch.Batch {
	return batch.Batch{Action: batch.ClusterActionRequest{Action: schema.ActionConfigure, Change: &c}}
}

func (r *rig) config() *liveconfig.State {
	state, _ := r.link.Config()
	return state
}

func (r *rig) request(name, text string, dependsOn ...string) batch.Batch {
	since := r.config().Decided
	return configure(batch.ConfigChange{ID: [16]byte{byte(since)}, Since: since, Name: name, Text: text, DependsOn: dependsOn, Principal: "root"})
}

func (r *rig) decide(b batch.Batch) control.ConfigDecided {
	r.apply(b)
	events := r.events()
	return events[len(events)-1].(control.ActionApplied).Config
}

func (r *rig) set(name, text string) liveconfig.Outcome {
	return r.decide(r.request(name, text)).Outcome
}

// roomyRig has limits that a node would accept, as a change to one requires.
func roomyRig(t *testing.T) *rig {
	r := newRig(t, script{onMessage: echo})
	r.limits = batch.WithDefaults(Limits{MaxMessageBytes: 4000, OutboxSoftBytes: 1024, OutboxHardBytes: 40_000, OutboxTotalBytes: 50_000})
	r.command(control.JoinLog{})
	r.elect(1)
	r.apply(connect("a", 0, 1))
	r.calls()
	return r
}

func TestAChangeComesOnceAndSurvivesAnImage(t *testing.T) {
	r := startedRig(t, script{})
	r.apply(action(schema.ActionSuspend))
	_, replaced := r.link.Config()
	r.set("b", "1")
	<-replaced
	request := r.request("a", "2", "b")
	applied := r.decide(request).Outcome
	assert.Equal(t, lockstep.Value{Name: "a", Text: "2", DependsOn: []string{"b"}, Version: 2, Position: r.log.commit, Time: fromNanos(100), By: "root"}, applied.Change.Value)
	refusal := r.request("a", "bad")
	assert.Equal(t, "the service refused it: it is bad", r.decide(refusal).Outcome.Reason)
	assert.Equal(t, []string{`config b: "1" at version 1`, `config a: "2" at version 2`}, r.calls())

	r.requireImageLoads()
	twin := newRig(t, script{})
	twin.images[r.log.commit], twin.log.entries, twin.term = r.images[r.log.commit], slices.Clone(r.log.entries), r.term
	twin.command(control.JoinLog{Image: r.log.commit})
	assert.Equal(t, []ConfigValue{{"a", "2", 2}, {"b", "1", 1}}, slices.Collect(twin.service.ConfigValues("")))
	assert.Equal(t, r.config().History(""), twin.config().History(""))
	twin.elect(1)
	assert.Equal(t, applied, twin.decide(request).Outcome)
	assert.Equal(t, liveconfig.Refused, twin.decide(refusal).Outcome.Verdict)
	assert.Equal(t, []string{"term 2"}, twin.calls())
}

func TestACheckThatActsOrPanicsOnlyRefuses(t *testing.T) {
	r := startedRig(t, script{})
	decided := r.decide(r.request("a", "meddle"))
	assert.Equal(t, liveconfig.Refused, decided.Outcome.Verdict)
	assert.Contains(t, decided.Panic, "OnConfigCheck may not")
	assert.False(t, r.link.Progress().HasTimer)
	assert.Equal(t, liveconfig.Applied, r.set("a", "fine").Verdict)
}

func TestTheConfigurationCountsInTheDigest(t *testing.T) {
	digests := map[uint64]bool{startedRig(t, script{}).link.Progress().Digest: true}
	for _, change := range [][]string{{"a", "1"}, {"a", "2"}, {"b", "1"}, {"a", "bad"}} {
		r := startedRig(t, script{})
		r.set(change[0], change[1])
		digests[r.link.Progress().Digest] = true
	}
	assert.Len(t, digests, 5)
}

func TestASessionKeepsTheLargestMessageThatItWasAllowed(t *testing.T) {
	r, large := roomyRig(t), strings.Repeat("x", 4000)
	r.service.onMessage = func(s *script, c *ClientSession, _ string) {
		s.note("%v %v", c.Offer([]byte(large)), s.Publish("copy", []byte(large)) == nil)
	}
	require.Equal(t, liveconfig.Applied, r.set("lockstep.max_message_bytes", "100").Verdict)
	r.elect(2)
	assert.EqualValues(t, 100, r.service.Limits().MaxMessageBytes)
	r.apply(connect("b", 0, 1))
	r.apply(connect("c", 0, 1))
	r.calls()
	r.apply(messages(1, 1, "old"))
	r.apply(messages(2, 1, "new"))
	assert.Equal(t, []string{"1: old", "true true", "2: new", "false false"}, r.calls()[:4])
	r.set("lockstep.max_message_bytes", "4000")
	r.apply(messages(3, 1, "raised"))
	assert.Equal(t, "true true", r.calls()[2])
}

func TestALimitIsNotLoweredOntoQueuedReplies(t *testing.T) {
	r, large := roomyRig(t), strings.Repeat("x", 4000)
	r.apply(messages(1, 1, large, large, large))
	assert.Contains(t, r.set("lockstep.outbox_hard_bytes", "10000").Reason, "session 1 has 12036 bytes of replies")
	assert.Equal(t, liveconfig.Applied, r.set("lockstep.outbox_hard_bytes", "25000").Verdict)
	r.apply(connect("b", 0, 1))
	r.apply(messages(2, 1, large))
	assert.Contains(t, r.set("lockstep.outbox_total_bytes", "25000").Reason, "the outboxes hold 16048 bytes")

	// Nor by a leader's file.
	r.limits.OutboxTotalBytes, r.limits.OutboxHardBytes = 25_000, 25_000
	r.elect(1)
	started := r.events()[0].(control.LeadershipStarted)
	require.ErrorContains(t, started.Unfit, "the outboxes hold")
	assert.EqualValues(t, 50_000, started.Config.Limits.OutboxTotalBytes)

	r.apply(ack(1, 3))
	r.apply(ack(2, 1))
	r.set("lockstep.max_message_bytes", "100")
	assert.Contains(t, r.set("lockstep.outbox_hard_bytes", "4000").Reason, "session 1 began when messages could have 4000 bytes")
	assert.Equal(t, liveconfig.Applied, r.set("lockstep.outbox_hard_bytes", "10000").Verdict)
}
