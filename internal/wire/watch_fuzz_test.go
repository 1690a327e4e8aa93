package wire

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/watch"
)

// FuzzFrame covers each frame by itself. Here any run of them reaches both ends of a watch, which must not panic,
// go back in version, or say what the other end would refuse.
func FuzzWatch(f *testing.F) {
	values := []*lockstep.Value{{Name: "a", Version: 1, DependsOn: []string{"b/1"}}, {Name: "b/1", Version: 2}}
	f.Add(slices.Concat(
		new(Encoder).Want(watch.Want{Request: 1, Names: []string{"a", "c"}}),
		new(Encoder).Verdict(watch.Verdict{Nonce: 1, Rejected: true, Reason: "no"}),
		new(Encoder).Want(watch.Want{Request: 2, Names: []string{"b/*"}, After: 3}),
		new(Encoder).Push(watch.Push{Request: 2, Version: 2, Nonce: 1, Values: values, More: true}),
		new(Encoder).Push(watch.Push{Request: 2, Version: 2, Nonce: 1, Absent: []string{"c"}}),
		new(Encoder).Push(watch.Push{Request: 2, Version: 3, Nonce: 2, Values: []*lockstep.Value{{Name: "b/1", Version: 3, DependsOn: []string{"a", "c"}}}}),
	))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var feed watch.Feed
		var mirror watch.Mirror
		var after, offered uint64
		mirror.Ask([]string{"a", "b/*"})
		mirror.Want()
		frames := NewReader(bytes.NewReader(stream))
		for step := range 100 {
			frame, err := frames.Next(MaxWantBytes)
			switch {
			case err != nil:
				return
			case frame.Kind == schema.BodyWant:
				if want, err := frame.Want(); err == nil {
					feed.Ask(want)
					after = want.After
				}
			case frame.Kind == schema.BodyVerdict:
				if verdict, err := frame.Verdict(); err == nil {
					feed.Answer(verdict)
				}
			case frame.Kind == schema.BodyPush:
				if push, err := frame.Push(); err == nil {
					_, _, _ = mirror.Push(push) // what it offers after an error must hold too
				}
			}
			if push, due := feed.Next(watch.NewState(uint64(step), values), time.Unix(int64(step), 0)); due {
				require.GreaterOrEqual(t, push.Version, after)
				_, err := decodeAll(new(Encoder).Push(push)[sizePrefix:])
				require.NoError(t, err)
			}
			if update, due := mirror.Take(); due {
				require.GreaterOrEqual(t, update.Version, offered)
				offered = update.Version
				verdict, send := mirror.Answer(step%2 == 0, string(stream))
				require.True(t, send)
				_, err := decodeAll(new(Encoder).Verdict(verdict)[sizePrefix:])
				require.NoError(t, err)
			}
		}
	})
}
