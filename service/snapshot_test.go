package service

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// busy uses every kind of replicated state, and lets all of it show in its replies.
var busy = script{
	onMessage: func(s *script, c *ClientSession, _ string) {
		c.Offer(fmt.Append(nil, s.Position(), s.Time().UnixNano(), s.Rand().IntN(100)))
		s.schedule(s.Rand().Uint64N(20), s.Time().UnixNano()+s.Rand().Int64N(50))
		if s.Rand().IntN(30) == 0 {
			c.Close(s.Rand().Uint32(), "unlucky")
		}
	},
	onTimer: func(s *script, t Timer) {
		for c := range s.Sessions() {
			c.Offer(fmt.Append(nil, t.ID))
		}
	},
}

func TestAReplicaFromAnImageGoesOnExactlyLikeOneThatNeverStopped(t *testing.T) {
	const seed = 2
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	r := startedRig(t, busy)
	position := r.apply(action(schema.ActionSnapshot))
	for range 200 {
		twin := newRig(t, busy)
		twin.images[position], twin.log.entries = r.images[position], r.log.entries
		twin.command(control.JoinLog{Image: position})
		r.calls()

		for range 5 {
			r.time += random.Int64N(10)
			r.apply(randomBatch(r, random))
		}
		if random.IntN(10) == 0 {
			r.limits.MaxSessions = 2 + random.Int64N(4)
			r.elect(2)
		}
		position = r.apply(action(schema.ActionSnapshot))
		r.events()

		twin.log.entries = r.log.entries
		twin.commit()
		require.Equal(t, r.calls(), twin.calls())
		require.Equal(t, r.images[position], twin.images[position])
	}
	assert.Greater(t, r.agent.replica.lastSession, SessionID(10))
}

func randomBatch(r *rig, random *rand.Rand) batch.Batch {
	sessions := r.agent.replica.sessions.ordered
	if len(sessions) == 0 || random.IntN(8) == 0 {
		b := connect(fmt.Sprint(random.Uint64()), 0, 1)
		c := &b.Connects[0]
		c.Principal, c.Name, c.Address = fmt.Sprint(random.IntN(2)), []string{"", "a", "b"}[random.IntN(3)], fmt.Sprint("host:", random.IntN(9))
		return b
	}
	s := sessions[random.IntN(len(sessions))]
	switch random.IntN(13) {
	case 0:
		return end(s.ID(), schema.Ending(1+random.IntN(4)))
	case 1:
		return action([]schema.Action{schema.ActionSuspend, schema.ActionResume, schema.ActionResume}[random.IntN(3)])
	case 12:
		return closeSessions(lockstep.CloseRequest{ID: s.ID(), Reason: "enough", Discard: random.IntN(2) == 0})
	case 2, 3, 4:
		return ack(s.ID(), s.outbox.Unacked().First+random.Uint64N(20))
	}
	return messages(s.ID(), s.applied+1, "m", "n")
}

func TestJoinLogReplacesTheServiceOnlyIfItIsBehindTheImage(t *testing.T) {
	leader := startedRig(t, script{onMessage: echo})
	leader.apply(messages(1, 1, "missed"))
	position := leader.apply(action(schema.ActionSnapshot))

	r := startedRig(t, script{onMessage: echo})
	old := r.service
	r.images[position] = leader.images[position]
	r.command(control.JoinLog{Image: position})
	assert.Equal(t, []string{"terminate"}, old.calls)
	assert.Equal(t, "missed", r.service.state)
	assert.Equal(t, []string{"1<-1 missed"}, r.published(1))
	assert.Equal(t, []control.Event{
		control.ServiceAck{ID: 2, Position: position, Kind: control.AckStart},
		control.ServiceAck{ID: 3, Position: position, Kind: control.AckJoin},
	}, r.events())

	current := r.service
	r.command(control.JoinLog{Image: position})
	assert.Same(t, current, r.service)
}

func TestAnImageThatIsDamagedOrMisplacedIsNotLoaded(t *testing.T) {
	source := startedRig(t, script{onMessage: echo})
	source.apply(messages(1, 1, "state"))
	position := source.apply(action(schema.ActionSnapshot))
	image := source.images[position]
	load := func(at LogPosition, image []byte, incarnation lockstep.Incarnation) error {
		r := newRig(t, script{})
		r.agent.config.Cluster.Incarnation += incarnation
		r.images[at] = image
		r.link.Commands <- control.JoinLog{Image: at}
		return r.work()
	}
	require.NoError(t, load(position, image, 0))
	assert.ErrorContains(t, load(position+1, image, 0), "at position 5")
	assert.ErrorContains(t, load(position, image, 1), "incarnation 7")
	for i := range image {
		flipped := slices.Clone(image)
		flipped[i] ^= 0x10
		require.ErrorAs(t, load(position, flipped, 0), new(*ImageError), "byte %d flipped", i)
		require.ErrorAs(t, load(position, image[:i:i], 0), new(*ImageError), "cut at %d", i)
	}
}

func TestTheNextLeaderIsToldEachSessionsSilenceEvenFromAnImage(t *testing.T) {
	silence := batch.Silence{Silent: 3 * time.Second, Unacking: time.Second}
	logged := func(epoch uint64, s batch.Silence) batch.Batch {
		return batch.Batch{Silences: []batch.SessionSilence{{Session: 1, Epoch: epoch, Silence: s}, {Session: 9, Epoch: epoch, Silence: s}}}
	}
	for name, c := range map[string]struct {
		then batch.Batch
		want batch.Silence
	}{
		"nothing":                {want: silence},
		"a resume":               {then: connect("a", 1, 2), want: batch.Silence{Unacking: time.Second}},
		"an ack":                 {then: ack(1, 1), want: batch.Silence{Silent: 3 * time.Second}},
		"an ack of nothing new":  {then: ack(1, 0), want: silence},
		"word that it was heard": {then: logged(1, batch.Silence{})},
		"word of another epoch":  {then: logged(0, batch.Silence{}), want: silence},
	} {
		r := startedRig(t, script{onMessage: echo})
		r.apply(messages(1, 1, "m"))
		r.apply(logged(1, silence))
		r.apply(c.then)
		image := r.apply(action(schema.ActionSnapshot))

		next := newRig(t, script{})
		maps.Copy(next.images, r.images)
		*next.log, next.term = *r.log, r.term
		next.command(control.JoinLog{Image: image})
		next.events()
		next.elect(1)
		assert.Equal(t, c.want, next.events()[0].(control.LeadershipStarted).Sessions[0].Silence, "after %s", name)
	}
}
