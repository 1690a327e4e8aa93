package service

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// livedInRig has timers, two open sessions with unacked replies, a closed one, and a live configuration.
func livedInRig(t testing.TB) *rig {
	r := startedRig(t, busy)
	for _, b := range []batch.Batch{
		connect("b", 0, 1), connect("c", 0, 1), messages(1, 1, "m", "n"), messages(2, 1, "o"), messages(3, 1, "p"), end(3, schema.EndingClient),
	} {
		r.apply(b)
	}
	r.apply(r.request("base", "1"))
	r.apply(r.request("top", "2", "base"))
	r.apply(r.request("top", "bad"))
	return r
}

// settle applies what has been appended, and takes the agent's events, of which there may be any number.
func (r *rig) settle() error {
	done := make(chan error)
	go func() { done <- r.tryCommit() }()
	for {
		select {
		case <-r.link.Events:
		case err := <-done:
			return err
		}
	}
}

// requireImageLoads requires that the agent's state survives an image unchanged.
func (r *rig) requireImageLoads() {
	position := r.agent.applied()
	r.events()
	r.command(control.TakeSnapshot{})
	twin := newRig(r.t, busy)
	twin.images[position] = r.images[position]
	twin.command(control.JoinLog{Image: position})
	twin.command(control.TakeSnapshot{})
	require.Equal(r.t, r.images[position], twin.images[position])
}

// Whatever decodes as a batch can be applied.
func FuzzEntry(f *testing.F) {
	for _, b := range []batch.Batch{
		{}, connect("a", 1, 2), connect("d", 0, 1), messages(1, 2, "n", "q"), ack(2, 1), end(3, schema.EndingReleased), action(schema.ActionSuspend),
		configure(batch.ConfigChange{ID: [16]byte{9}, Since: 3, Name: "base", DependsOn: []string{"top"}, Compare: true, IfVersion: 1}),
		configure(batch.ConfigChange{ID: [16]byte{9}, Since: 3, Name: "top", Delete: true}),
		configure(batch.ConfigChange{ID: [16]byte{9}, Since: 3, Name: "lockstep.outbox_soft_bytes", Text: "1KiB"}),
	} {
		b.Number, b.Time = 1, 120
		f.Add(new(batch.Encoder).Encode(&b))
	}
	f.Add(new(batch.Encoder).Encode(&batch.Batch{Leadership: &batch.NewLeadershipTerm{Leader: 1, Limits: newRig(f, busy).limits}}))
	f.Fuzz(func(t *testing.T, entry []byte) {
		var b batch.Batch
		if b.Decode(entry) != nil {
			return
		}
		r := livedInRig(t)
		b.Term = r.term + 1
		if b.Leadership == nil {
			b.Term, b.Number = r.term, r.number
		}
		r.appendRaw(b.Term, b)
		testkit.Bounded(t, 1<<20+200*len(entry), func() { require.NoError(t, r.settle()) })
		require.Equal(t, batch.Fence{Term: b.Term, Next: b.Number + 1}, r.agent.replica.fence)
		r.requireImageLoads()
	})
}

// What ingress accepts from a client, the agent applies: each message from the session's next, in order.
func FuzzIngress(f *testing.F) {
	for _, b := range []batch.Batch{messages(1, 1, "a", "", "c"), messages(1, 2, "gap"), messages(1, 0, "old", "new")} {
		f.Add(new(wire.Encoder).Ingress(wire.Ingress{Messages: b.Runs[0].Messages, Received: 9})[4:])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, err := wire.Decode(data)
		if err != nil || frame.Kind != schema.BodyIngress {
			return
		}
		r := startedRig(t, script{})
		in, err := frame.Ingress(int(r.limits.MaxMessageBytes))
		if err != nil {
			return
		}
		b := ack(1, in.Received)
		b.Runs[0].Messages = in.Messages
		r.apply(b)
		var want []string
		for rest := in.Messages; rest.Count > 0; {
			if message := rest.Next(); rest.First-1 == uint64(len(want)+1) {
				want = append(want, "1: "+string(message))
			}
		}
		require.Equal(t, want, r.calls())
	})
}

// The agent's section of an image, with sound checksums around it, is refused or gives a state that works.
func FuzzState(f *testing.F) {
	disordered, forgetful := livedInRig(f), livedInRig(f)
	slices.Reverse(disordered.agent.replica.sessions.ordered)
	forgetful.agent.replica.lastSession = 1
	for _, r := range []*rig{startedRig(f, busy), livedInRig(f), disordered, forgetful} {
		var state bytes.Buffer
		require.NoError(f, r.agent.replica.writeState(&state))
		f.Add(state.Bytes())
	}
	f.Fuzz(func(t *testing.T, state []byte) {
		r := newRig(t, busy)
		var file bytes.Buffer
		w := image.NewWriter(&file, image.Header{Cluster: testCluster, Position: 1, AppVersion: 1})
		w.Begin(image.Agent)
		_, _ = w.Write(state)
		w.Begin(image.Service)
		require.NoError(t, w.Close())
		r.images[1], r.log.entries = file.Bytes(), make([]control.Entry, 1)

		var err error
		r.link.Commands <- control.JoinLog{Image: 1}
		testkit.Bounded(t, 1<<20+100*len(state), func() { err = r.work() })
		if err != nil {
			require.ErrorAs(t, err, new(*ImageError))
			return
		}
		r.requireImageLoads()

		// A new term, in which a session opens and each one speaks and ends.
		loaded := r.agent.replica
		r.term = loaded.fence.Term + 1
		r.append(batch.Batch{Leadership: &batch.NewLeadershipTerm{Leader: 2, Limits: r.limits}})
		r.append(connect("new", 0, 1))
		require.NoError(t, r.settle())
		r.requireImageLoads()
		for _, s := range loaded.sessions.ordered {
			b := messages(s.ID(), s.applied+1, "m")
			b.Runs[0].Epoch, b.Runs[0].Received = s.epoch, s.outbox.Unacked().First
			r.append(b)
			r.append(batch.Batch{Ends: []batch.End{{Session: s.ID(), Ending: schema.EndingExpired, Epoch: s.epoch}}})
		}
		require.NoError(t, r.settle())
		require.Empty(t, loaded.sessions.ordered)
	})
}
