package streamstore

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

func TestTheListLeavesOutWhatIsTrimmedAndCountsWhatIsMissing(t *testing.T) {
	const trimmedBefore, applied, image = 100, 30, 40
	h, s := newHistory(rand.New(rand.NewPCG(1, 0)), image), open(t, vfs.NewMem())
	defer s.Close()
	want := map[string]*lockstep.StreamInfo{}
	for _, name := range names {
		want[name] = &lockstep.StreamInfo{Name: name, Last: h.heads[image][name], Missing: h.heads[image][name] - h.heads[applied][name]}
	}
	for _, chunks := range h.entries[:applied] {
		require.NoError(t, publish(s, chunks))
		for _, out := range chunks {
			if c, w := stream.Peek(out.Chunk), want[out.Stream]; c.Time >= trimmedBefore {
				w.LastTime, w.Bytes = time.Unix(0, c.Time).UTC(), w.Bytes+int64(len(out.Chunk))
				if w.First == 0 {
					w.First, w.FirstTime = c.Events.First, w.LastTime
				}
			}
		}
	}
	s.Join(image, 10*image, h.heads[image])
	require.NoError(t, s.Sync())
	_, err := s.Trim(Retention{Before: trimmedBefore, MaxBytes: 1 << 30})
	require.NoError(t, err)

	list, err := s.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []lockstep.StreamInfo{*want["a"], *want["a/b"], *want["b"]}, list)
}
