package cluster_test

import (
	"bytes"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// kill ends all members as kill -9 does: they do nothing more, and what they have written stays, synced or not.
func (r *damageRig) kill() {
	r.t.Helper()
	disk := r.copyOfDisk(r.disk)
	r.Stop(r.Members()...)
	r.disk = disk
}

// requireRefusal starts a member on a build that echoes the quirk at a position otherwise.
func (r *damageRig) requireRefusal(id cluster.MemberID, at client.Position) {
	r.t.Helper()
	r.probes[id].quirk.Store(1)
	err := r.TryRestart(id)
	if err == nil {
		node := r.Node(id)
		r.await("the member stops", func() bool {
			require.False(r.t, node.Status().Ready)
			return node.Err() != nil
		})
		err = r.Wait(id)
	}
	require.ErrorIs(r.t, err, cluster.ErrReplayDiffers)
	require.ErrorContains(r.t, err, "next step: start the build that ran before")
	finding, _ := errors.AsType[*cluster.Divergence](err)
	assert.Equal(r.t, []client.Position{at - 1, at}, []client.Position{finding.After, finding.By})
	r.probes[id].quirk.Store(0)
}

func (r *rig) tellQuirk(s *client.Session) client.Position {
	r.t.Helper()
	r.send(s, "quirk")
	r.expect(s, "quirk0")
	leader := r.probes[r.Leader()]
	return client.Position(leader.quirkAt.Load())
}

func TestABuildThatReplaysOtherwiseStartsOnNoMember(t *testing.T) {
	for name, stop := range map[string]func(*damageRig, *client.Session){
		"after a stop": func(r *damageRig, _ *client.Session) { r.Sync(); r.Stop(r.Members()...) },
		"after a kill": func(r *damageRig, _ *client.Session) { r.Sync(); r.kill() },
		"when only the log tells": func(r *damageRig, s *client.Session) {
			r.say(s, "the next batch has the record")
			r.Sync()
			r.kill()
			for _, id := range r.Members() {
				removeFile(r, filepath.Join(r.Dir(id), datadir.StoreDir, datadir.VotesFile))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startDamageRig(t, rigOptions{})
				s := r.Dial()
				at := r.tellQuirk(s)
				stop(r, s)
				for _, p := range r.probes {
					p.quirk.Store(1)
				}
				var started []cluster.MemberID
				for _, id := range r.Members() {
					if err := r.TryRestart(id); err != nil {
						require.ErrorIs(t, err, cluster.ErrReplayDiffers)
					} else {
						started = append(started, id)
					}
				}
				// One that has not yet heard that the entry is committed may be left waiting for a leader.
				r.await("a majority has stopped", func() bool {
					running := 0
					for _, id := range started {
						require.False(t, r.Node(id).Status().Ready)
						if r.Node(id).Err() == nil {
							running++
						}
					}
					return running < 2
				})
				for _, id := range started {
					if finding, stopped := errors.AsType[*cluster.Divergence](r.stopAndTell(id)); stopped {
						assert.Equal(t, at, finding.By)
					}
				}

				for _, p := range r.probes {
					p.quirk.Store(0)
				}
				r.Restart(r.Members()...)
				r.say(s, "on the old build")
				r.snapshot()
			})
		})
	}
}

func TestARollingRestartOnABadBuildEndsAtTheFirstMember(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		s, l := r.Dial(), r.startLoad()
		at := r.tellQuirk(s)
		for _, id := range r.Members() {
			r.requireRefusal(id, at)
			l.advance()
			r.Restart(id)
			r.Sync()
		}
		l.finish()
		r.snapshot()
	})
}

func TestABadBuildIsRefusedOnEntriesThatItsMemberHadMissed(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		s, behind := r.Dial(), r.follower()
		r.Stop(behind)
		r.requireRefusal(behind, r.tellQuirk(s))
		r.Restart(behind)
		r.snapshot()
	})
}

func TestABadBuildIsRefusedOnTheOnlyMember(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		at := r.tellQuirk(s)
		r.kill()
		r.requireRefusal(1, at)
		r.Restart(1)
		r.say(s, "on the old build")
	})
}

func TestABadBuildLeavesNoImageBehind(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		s, behind := r.Dial(), r.follower()
		r.Stop(behind)
		r.say(s, "remember")
		r.snapshot()
		r.send(s, "recall")
		r.expect(s, "recall0")

		r.probes[behind].quirk.Store(1)
		require.ErrorIs(t, r.startAndFail(behind), cluster.ErrReplayDiffers)
		r.probes[behind].quirk.Store(0)
		r.Restart(behind)
		r.snapshot()
	})
}

func TestABadBuildThatIsElectedLogsNoBatch(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 1})
		r.tellQuirk(r.Dial())
		r.Stop(1)
		batches := func() (count int) {
			for _, path := range r.filesOf(1, ".seg") {
				count += bytes.Count(r.read(r.disk, path), []byte("LSB2"))
			}
			return count
		}
		before, g := batches(), r.hang(1)
		r.probes[1].quirk.Store(1)
		r.Restart(1)
		r.await("it leads", func() bool { return r.Node(1).Status().Role == client.Leader })
		require.Never(t, func() bool { return batches() > before }, 500*time.Millisecond, 50*time.Millisecond)
		g.open()
		require.ErrorIs(t, r.Wait(1), cluster.ErrReplayDiffers)
		require.Equal(t, before, batches())

		// The log now ends with the entry by which Raft began that term.
		r.probes[1].quirk.Store(0)
		r.Restart(1)
		r.say(r.Dial(), "on the old build")
	})
}
