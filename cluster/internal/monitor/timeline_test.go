package monitor

import (
	"io"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/mark"
)

func TestAnEarlierRunIsDatedOnceByTheFirstThatKnowsClusterTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files := vfs.NewMem()
		begin := func() *Monitor {
			m := New(Config{Member: 1, FS: files, Dir: "/", Logger: slog.New(slog.DiscardHandler)})
			m.Begin(ids.Cluster{Name: "test", Incarnation: 1})
			return m
		}
		// The member's clock is an hour behind. It crashes before it has learnt that.
		m, crashed := begin(), time.Now().Add(time.Hour)
		heartbeat, err := disk.ReadFile(files, mark.Name)
		require.NoError(t, err)
		m.End(nil)
		require.NoError(t, disk.Replace(files, mark.Name, func(to io.Writer) error {
			_, err := to.Write(heartbeat)
			return err
		}))

		for _, ahead := range []time.Duration{time.Hour, 0} { // then its clock is put right
			time.Sleep(time.Minute)
			m = begin()
			m.Timeline().SetClusterTime(time.Now().Add(ahead))
			m.End(nil)
			events, _ := m.Timeline().Since(0)
			var then []string
			for _, e := range events {
				if e.Time.Equal(crashed) {
					then = append(then, string(e.Kind))
				}
			}
			assert.Equal(t, []string{"crashed", "started", "stopped"}, then, "with cluster time %v ahead", ahead)
		}
	})
}
