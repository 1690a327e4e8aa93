package log

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

// appender appends steps of one shape to a log on the real disk.
type appender struct {
	*Log
	options Options
	entries []Entry
	next    lockstep.Position
}

func newAppender(tb testing.TB, o Options, count, size int) *appender {
	o.Dir = tb.TempDir()
	require.NoError(tb, Create(o))
	l, err := Open(o)
	require.NoError(tb, err)
	a := &appender{Log: l, options: o, entries: make([]Entry, count), next: 1}
	tb.Cleanup(func() { require.NoError(tb, a.Close()) })
	data := slices.Repeat([]byte{0xa5}, size)
	for i := range a.entries {
		a.entries[i] = Entry{Term: 1, Data: data}
	}
	return a
}

func (a *appender) step(tb testing.TB) {
	for i := range a.entries {
		a.entries[i].Index = a.next
		a.next++
	}
	if err := a.Append(Step{State: State{Term: 1}, Entries: a.entries}); err != nil {
		tb.Fatal(err)
	}
}

func (a *appender) fill(tb testing.TB, bytes int64) {
	for a.Bytes(0, math.MaxUint64) < bytes {
		a.step(tb)
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{150, 16 << 10, 640 << 10} {
		for _, use := range []string{"first-use", "recycled"} {
			b.Run(fmt.Sprintf("%d/%s", size, use), func(b *testing.B) {
				a := newAppender(b, Options{}, 1, size)
				trim := func() { require.NoError(b, a.Trim(math.MaxUint64)) }
				if use == "recycled" {
					a.entries[0].Data = make([]byte, 320<<10)
					a.fill(b, 3*a.segmentBytes+1<<20)
					trim()
					for active := a.writer.active; active == a.writer.active; {
						a.step(b)
					}
					a.entries[0].Data = a.entries[0].Data[:size]
				}
				took := make([]time.Duration, b.N)
				b.SetBytes(int64(size))
				b.ReportAllocs()
				b.ResetTimer()
				for i := range b.N {
					active, start := a.writer.active, time.Now()
					a.step(b)
					took[i] = time.Since(start)
					if use == "recycled" && active != a.writer.active {
						b.StopTimer()
						trim()
						b.StartTimer()
					}
				}
				b.StopTimer()
				slices.Sort(took)
				b.ReportMetric(float64(took[b.N/2].Microseconds()), "p50-µs")
				b.ReportMetric(float64(took[b.N*99/100].Microseconds()), "p99-µs")
			})
		}
	}
}

func BenchmarkRead(b *testing.B) {
	for _, size := range []int{150, 320 << 10} {
		for _, from := range []struct {
			name  string
			cache int64
		}{{"file", 1}, {"cache", 1 << 30}} {
			b.Run(fmt.Sprintf("%d/%s", size, from.name), func(b *testing.B) {
				a := newAppender(b, Options{CacheBytes: from.cache}, 1<<20/size, size)
				a.fill(b, 80<<20)
				a.Commit(a.next - 1)
				r, i := a.NewReader(), lockstep.Position(1)
				b.SetBytes(int64(size))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := r.Read(i); err != nil {
						b.Fatal(err)
					}
					i++
					if i == a.next {
						i = 1
					}
				}
			})
		}
	}
}

func BenchmarkOpen(b *testing.B) {
	for _, size := range []int{150, 320 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			a := newAppender(b, Options{}, 320<<10/size, size)
			a.fill(b, 600<<20)
			require.NoError(b, a.Close())
			b.SetBytes(600 << 20)
			b.ReportAllocs()
			for b.Loop() {
				l, err := Open(a.options)
				require.NoError(b, err)
				require.NoError(b, l.Close())
			}
		})
	}
}
