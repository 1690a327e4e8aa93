package servicelog

import (
	"context"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const ledTerm = 3

func leaderConfig(t *testing.T, out io.Writer) Config {
	return Config{
		Logger: slog.New(slog.NewTextHandler(out, nil)), FS: vfs.Default, Path: filepath.Join(t.TempDir(), "lines"), Boot: 1,
		HasLed: func(term lockstep.Term) bool { return term == ledTerm }, Applied: func() lockstep.Position { return 0 },
	}
}

func logAt(w *Writer, entry lockstep.Position, bytes int) {
	w.Log(context.Background(), control.Line{
		Record: slog.NewRecord(time.Now(), slog.LevelInfo, "a line", 0), Call: lockstep.CallPosition{Entry: entry, Index: 1}, Bytes: bytes,
	})
}

func startLeading(config Config) *Writer {
	w := Start(config)
	w.LoggerTaken()
	w.Duty(ledTerm)
	return w
}

// nextDuty is that of a later run, which does not lead.
func nextDuty(config Config, term lockstep.Term) control.Duty {
	config.HasLed = func(lockstep.Term) bool { return false }
	w := Start(config)
	defer w.Close()
	return w.Duty(term)
}

func TestALaterRunGoesOnOnlyFromANoteThatCannotBeOutOfDate(t *testing.T) {
	for name, c := range map[string]struct {
		crash, goesOn bool
		change        func(*testing.T, *Config)
	}{
		"a stop":               {goesOn: true},
		"a stop and a reboot":  {goesOn: true, change: func(_ *testing.T, c *Config) { c.Boot++ }},
		"a crash":              {crash: true, goesOn: true},
		"a power cut":          {crash: true, change: func(_ *testing.T, c *Config) { c.Boot++ }},
		"a directory in doubt": {change: func(_ *testing.T, c *Config) { c.InDoubt = true }},
		"a note that is broken": {change: func(t *testing.T, c *Config) {
			require.NoError(t, os.WriteFile(c.Path, []byte("nonsense, at length"), 0o600))
		}},
		"a copy": {change: func(t *testing.T, c *Config) {
			file, err := c.FS.Open(c.Path)
			require.NoError(t, err)
			defer file.Close()
			if identity, _ := disk.Identify(file); identity == 0 {
				t.Skip("this system cannot tell a copy")
			}
			require.NoError(t, vfs.Copy(c.FS, c.Path, c.Path+".copy"))
			c.Path += ".copy"
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var log testkit.Log
			config := leaderConfig(t, &log)
			w := startLeading(config)
			logAt(w, 7, 1)
			testkit.Await(t, "the line is written", func() bool { return log.Count("a line") == 1 })
			if c.crash {
				defer w.Close()
			} else {
				w.Close()
			}
			if c.change != nil {
				c.change(t, &config)
			}
			want := control.Duty{}
			if c.goesOn {
				want = control.Duty{Logs: true, Logged: lockstep.CallPosition{Entry: 7, Index: 1}}
			}
			require.Equal(t, want, nextDuty(config, ledTerm))
			config.InDoubt = false
			require.Equal(t, want, nextDuty(config, ledTerm), "and so does the run after")
			require.False(t, nextDuty(config, ledTerm+1).Logs)
		})
	}
}

func TestTheNotePassesEntriesWithoutLinesAndTheLevelIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var level slog.LevelVar
		config := leaderConfig(t, nil)
		config.Logger, config.Applied = slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: &level})), func() lockstep.Position { return 9 }
		w := startLeading(config)
		defer w.Close()
		require.Equal(t, slog.LevelInfo, w.Level())
		level.Set(slog.LevelDebug)
		time.Sleep(refreshInterval)
		synctest.Wait()
		require.Equal(t, slog.LevelDebug, w.Level())
		require.Equal(t, lockstep.CallPosition{Entry: 9, Index: math.MaxUint32}, nextDuty(config, ledTerm).Logged)
	})
}

type slowLog struct{ testkit.Log }

func (l *slowLog) Write(p []byte) (int, error) {
	time.Sleep(drainTime * 2 / 7)
	return l.Log.Write(p)
}

func TestASlowHandlerCostsLinesAndNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log slowLog
		config := leaderConfig(t, &log)
		w, began := startLeading(config), time.Now()
		for entry := range lockstep.Position(15) {
			logAt(w, entry+1, maxQueuedBytes/10)
		}
		require.Zero(t, time.Since(began))
		time.Sleep(time.Minute)
		require.Equal(t, 10, log.Count("a line"))
		require.Equal(t, 1, log.Count("too slow", "count=5"))

		for entry := range lockstep.Position(10) {
			logAt(w, entry+101, 1)
		}
		w.Close()
		require.Equal(t, 14, log.Count("a line"))
		require.EqualValues(t, 104, nextDuty(config, ledTerm).Logged.Entry, "the rest is for the next run")
	})
}

func TestCloseDoesNotWaitForAllTheLinesOfOneCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log slowLog
		w := startLeading(leaderConfig(t, &log))
		for range 100 {
			logAt(w, 1, 1)
		}
		w.Close()
		require.Equal(t, 4, log.Count("a line"))
		require.Equal(t, 1, log.Count("too slow", "count=96"))
	})
}

// heldLog blocks until it is closed.
type heldLog chan struct{}

func (l heldLog) Write(p []byte) (int, error) {
	<-l
	return len(p), nil
}

func TestCloseLeavesABlockedHandlerBehindAndTheNoteToTheNextRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := make(heldLog)
		config := leaderConfig(t, log)
		w := startLeading(config)
		logAt(w, 1, 1)
		logAt(w, 2, 1)
		time.AfterFunc(time.Minute, func() { close(log) })
		began := time.Now()
		w.Close()
		require.Less(t, time.Since(began), time.Minute)
		config.Boot++ // only a note that was closed counts after a reboot
		require.EqualValues(t, 1, nextDuty(config, ledTerm).Logged.Entry)

		require.NoError(t, os.Remove(config.Path))
		<-w.stopped
		require.NoFileExists(t, config.Path)
	})
}

func TestAHandlerThatPanicsCostsOnlyThatLine(t *testing.T) {
	var log testkit.Log
	config := leaderConfig(t, nil)
	config.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.LevelKey {
			return slog.String("severity", a.Value.Any().(slog.Level).String())
		}
		return a
	}}))
	w := startLeading(config)
	w.Warn("a price", "level", 3)
	w.Warn("a price", "level", 4)
	logAt(w, 1, 1)
	w.Close()
	require.Equal(t, []int{1, 1}, []int{log.Count(`msg="a line"`), log.Count("handler has panicked", "interface conversion")})
}

func TestLinesAreWrittenThoughTheNoteCannotBe(t *testing.T) {
	var log testkit.Log
	config := leaderConfig(t, &log)
	config.Path = filepath.Join(config.Path, "missing", "lines")
	w := startLeading(config)
	logAt(w, 1, 1)
	logAt(w, 2, 1)
	w.Close()
	require.Equal(t, 2, log.Count("a line"))
	require.Equal(t, 1, log.Count("cannot note"))
}
