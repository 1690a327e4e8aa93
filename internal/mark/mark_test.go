package mark

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

func read(t *testing.T, fs vfs.FS, dir string) lockstep.Mark {
	t.Helper()
	m, err := Read(fs, dir, time.Now())
	require.NoError(t, err)
	return m
}

func texts(troubles []lockstep.Trouble) (all []string) {
	for _, t := range troubles {
		all = append(all, t.Text)
	}
	return all
}

func TestARunThatIsUnderWayIsJudgedByItsLockAndItsHeartbeat(t *testing.T) {
	for name, c := range map[string]struct {
		fs            vfs.FS
		dir           string
		quiet, killed lockstep.RunState
	}{
		"with locks": {disk.Private(), t.TempDir(), lockstep.RunSilent, lockstep.RunCrashed},
		"without":    {vfs.NewMem(), "/", lockstep.RunCrashed, lockstep.RunStarting},
	} {
		stateAfter := func(d time.Duration) lockstep.RunState {
			m, err := Read(c.fs, c.dir, read(t, c.fs, c.dir).Heartbeat.Add(d))
			require.NoError(t, err)
			return m.State
		}
		w := NewWriter(c.fs, c.dir)
		w.Change(func(m *lockstep.Mark) { m.Incarnation, m.AppliedPosition = math.MaxUint64, 7 })
		require.NoError(t, w.Save(false))
		require.Equal(t, lockstep.RunStarting, stateAfter(silence), name)
		require.Equal(t, c.quiet, stateAfter(silence+time.Second), name)
		disk.Release(w.file)
		require.NoError(t, w.file.Close())
		require.Equal(t, c.killed, stateAfter(0), name)

		next := NewWriter(c.fs, c.dir)
		require.NoError(t, next.Close(nil))
		require.NoError(t, next.Save(true), "which does nothing")
		require.Equal(t, lockstep.RunStopped, stateAfter(time.Hour), name)
		m := read(t, c.fs, c.dir)
		require.Equal(t, lockstep.Incarnation(math.MaxUint64), m.Incarnation)
		require.Len(t, m.Errors, 1)
		require.Regexp(t, `^process \d+ on .* ended without a word.* position 7$`, m.Errors[0].Text)
	}
}

// tearing cuts the power in the middle of a write, once it has let some pass.
type tearing struct {
	*vfs.MemFS
	random *rand.Rand
	passes int
	after  *vfs.MemFS
}

type tearingFile struct {
	vfs.File
	disk *tearing
}

func (d *tearing) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := d.MemFS.OpenReadWrite(name, category, options...)
	return tearingFile{file, d}, err
}

func (f tearingFile) WriteAt(p []byte, offset int64) (int, error) {
	d := f.disk
	d.passes--
	if d.passes != -1 {
		return f.File.WriteAt(p, offset)
	}
	n, _ := f.File.WriteAt(p[:d.random.IntN(len(p))], offset)
	d.after = d.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * d.random.IntN(3), RNG: d.random})
	return n, errors.New("the power is cut")
}

func TestAPowerCutInAnyWriteKeepsTheLastError(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		d, durable := &tearing{MemFS: vfs.NewCrashableMem(), random: random, passes: 2 + random.IntN(20)}, ""
		for w, i := NewWriter(d, "/"), 0; d.after == nil; i++ {
			text := fmt.Sprint(i, strings.Repeat(".", 3000))
			switch choice := random.IntN(6); {
			case i == 0 || choice == 0:
				w.Change(func(m *lockstep.Mark) { AddError(m, time.Now(), text) })
				if w.Save(true) == nil {
					durable = text
				}
			case choice == 1:
				w = NewWriter(d, "/") // after a kill
			default:
				w.Change(func(m *lockstep.Mark) { AddWarning(m, time.Now(), text) })
				_ = w.Save(false)
			}
		}
		require.Contains(t, texts(read(t, d.after, "/").Errors), durable, "seed %d", seed)
	}
}

func TestDamageLeavesAnEarlierMarkOrIsReportedAndThenMended(t *testing.T) {
	fs := vfs.NewMem()
	overwrite := func(offset int64, with string) {
		file, err := fs.OpenReadWrite("/mark", vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		_, err = file.WriteAt([]byte(with), offset)
		require.NoError(t, errors.Join(err, file.Close()))
	}
	w := NewWriter(fs, "/")
	for term := range lockstep.Term(5) {
		w.Change(func(m *lockstep.Mark) { m.Term = term })
		require.NoError(t, w.Save(false))
	}
	require.EqualValues(t, 4, read(t, fs, "/").Term)
	overwrite(int64(w.written)*slotBytes+40, "\x00")
	require.EqualValues(t, 3, read(t, fs, "/").Term)
	for slot := range int64(slots) {
		overwrite(slot*slotBytes+20, "\xff\xff\xff\xff")
	}
	_, err := Read(fs, "/", time.Now())
	require.ErrorIs(t, err, ErrDamaged)

	require.NoError(t, NewWriter(fs, "/").Close(errors.New("anew")))
	require.Equal(t, []string{"anew"}, texts(read(t, fs, "/").Errors))
}

func TestTroublesAreBoundedAndRepeatsAreCounted(t *testing.T) {
	fs := vfs.NewMem()
	run := func(cause string, warnings ...string) lockstep.Mark {
		w := NewWriter(fs, "/")
		for _, warning := range warnings {
			w.Change(func(m *lockstep.Mark) { AddWarning(m, time.Now(), warning) })
		}
		require.NoError(t, w.Close(errors.New(cause)))
		return read(t, fs, "/")
	}
	m := run("the cause")
	for i := range 20 {
		m = run(fmt.Sprintf("the effect\ngoroutine %d", i), fmt.Sprint(i))
	}
	require.Equal(t, []string{"the effect\ngoroutine 19", "the cause"}, texts(m.Errors))
	require.Equal(t, 20, m.Errors[0].Count)
	require.Len(t, m.Warnings, maxWarnings)
	require.Equal(t, "19", m.Warnings[0].Text)

	for i := range 2 * maxErrors {
		swelling := fmt.Sprint(i, strings.Repeat("\x00", 1<<20), "\xff")
		m = run(swelling, swelling)
		require.Equal(t, swelling[:maxErrorBytes]+"…", m.Errors[0].Text)
	}
}
