package releasetests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/releasetests/ledger"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestAReleasesFilesReplayAsRecorded(t *testing.T) {
	t.Parallel()
	eachFixture(t, []string{"stopped", "killed", "backup"}, func(t *testing.T, f fixture) {
		require.NotEmpty(t, f.Replays)
		for _, want := range f.Replays {
			result, err := cluster.Replay(t.Context(), cluster.ReplayOptions{Dir: f.path(want.Path)}, ledger.New)
			require.NoError(t, err, want.Path)
			assert.Empty(t, result.Warnings)
			got := ledger.Replay{
				Path: want.Path, From: result.From, To: result.To, Checked: result.Checked, Last: result.Last,
				State: result.Service.(*ledger.Service).State,
			}
			for _, image := range result.Images {
				got.Images = append(got.Images, image.Position)
			}
			assert.Equal(t, want, got)
		}
	})
}

// extraReply differs from the ledger at one message, and notes where that is.
type extraReply struct {
	ledger.Service
	cluster service.Cluster
	at      client.Position
}

func (s *extraReply) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	s.cluster = c
	return s.Service.OnStart(c, snapshot)
}

func (s *extraReply) OnSessionMessage(from *service.ClientSession, msg []byte) {
	s.Service.OnSessionMessage(from, msg)
	if string(msg) == ledger.LateMessage {
		s.at = s.cluster.Position().Entry
		from.Offer([]byte("extra"))
	}
}

// No image follows the message, so only the release's reports on output can show the difference.
func TestAReleasesReportsShowADifference(t *testing.T) {
	t.Parallel()
	eachFixture(t, []string{"stopped", "killed", "backup"}, func(t *testing.T, f fixture) {
		other := &extraReply{}
		result, err := cluster.Replay(t.Context(), cluster.ReplayOptions{Dir: f.path(f.Replays[0].Path)},
			func() service.ClusteredService { return other })
		require.ErrorIs(t, err, cluster.ErrReplayDiffers)
		assert.Equal(t, &cluster.ReplayDifference{First: other.at, Last: other.at}, result.Difference)
	})
}

func TestAReleasesBackupVerifies(t *testing.T) {
	t.Parallel()
	eachFixture(t, []string{"backup"}, func(t *testing.T, f fixture) {
		report, err := cluster.VerifyBackup(t.Context(), f.path("backup"), nil)
		require.NoError(t, err)
		assert.Empty(t, report.Warnings)
		assert.Equal(t, f.Replays[0].Last, report.Position)
		assert.Equal(t, f.Quarantine, report.Source.Quarantine)
		assert.Len(t, report.Source.Images, 2)
		assert.EqualValues(t, len(f.Contents.Streams[ledger.Totals])+len(f.Contents.Streams[ledger.Journal]), report.Source.Events)
	})
}

func TestAReleasesMarkIsRead(t *testing.T) {
	t.Parallel()
	eachFixture(t, []string{"stopped", "killed"}, func(t *testing.T, f fixture) {
		mark, err := cluster.Describe(t.Context(), f.path(f.name+"/node-1"))
		require.NoError(t, err)
		assert.Equal(t, f.Cluster, mark.Cluster)
		assert.Equal(t, map[string]cluster.RunState{"stopped": cluster.RunStopped, "killed": cluster.RunCrashed}[f.name], mark.State)
	})
}
