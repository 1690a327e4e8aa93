package archive

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// rebuilder writes what it is given to a segment again, and reads every event on the way.
type rebuilder struct{ *Builder }

func (r rebuilder) Loss(e stream.Extent) error {
	r.AddLoss(e)
	return nil
}

func (r rebuilder) Chunk(name string, chunk []byte) error {
	for c := stream.Peek(chunk); c.Events.Count > 0; {
		c.Next(1)
	}
	r.AddChunk(name, chunk)
	return nil
}

// asFetched is a segment of one entry, as it is once its checksums have passed.
func asFetched(t testing.TB, b *Builder) *fetched {
	s := &fetched{history: &History{archive: new(Archive)}, Segment: Segment{To: Point{Position: 1}}}
	for i := range b.parts {
		p := &b.parts[i]
		require.NoError(t, p.encoder.Close())
		s.packed[i], s.Parts[i].RawBytes = bytes.Clone(p.out.Bytes()), p.rawBytes
	}
	return s
}

// Whatever a part holds, it is refused as damage, or else is written again as the same bytes.
func FuzzSegment(f *testing.F) {
	var b Builder
	b.Reset()
	var events stream.Builder
	events.Add(1, lockstep.CallPosition{Entry: 1, Index: 1}, 5, []byte("event"))
	b.AddEntry(control.Entry{Term: 1, Data: new(batch.Encoder).Encode(&batch.Batch{Term: 1, Number: 1, Time: 5})})
	b.AddLoss(stream.Extent{Name: "old", Gone: 3, GoneTime: 2})
	b.AddChunk("trades", events.Finish(nil, "trades")[0].Chunk)
	for seed, part := asFetched(f, &b), 0; part < len(b.parts); part++ {
		raw, err := seed.unpack(part)
		require.NoError(f, err)
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		b.Reset()
		b.parts[logPart].write(raw, nil)
		b.parts[eventsPart].write(raw, nil)
		s := asFetched(t, &b)
		if err := s.walk(func(Point) {}); err != nil {
			require.ErrorIs(t, err, ErrDamaged)
		}
		b.Reset()
		entries, logErr := s.entries()
		for _, entry := range entries {
			b.AddEntry(entry)
		}
		errs := [...]error{logPart: logErr, eventsPart: s.events(rebuilder{&b})}
		again := asFetched(t, &b)
		for part, err := range errs {
			if err != nil {
				require.ErrorIs(t, err, ErrDamaged)
			} else {
				require.Equal(t, s.packed[part], again.packed[part])
			}
		}
	})
}
