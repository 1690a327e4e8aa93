package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// giveHistory leaves files of every kind in the running members' directories, entries after their images,
// and six events.
func (r *damageRig) giveHistory() {
	r.t.Helper()
	r.sayAlone("publish s 3 100")
	r.trimPast(r.Sync(), r.Running()...)
	r.Restart(r.Running()...)
	r.fill()
	r.sayAlone("publish s 3 100")
	r.sayAlone("the last word")
	r.Sync()
}

// sayAlone uses a session of its own, since a test that goes back to a copy of the disk cannot keep one.
func (r *damageRig) sayAlone(text string) {
	r.t.Helper()
	s := r.Dial()
	r.say(s, text)
	require.NoError(r.t, s.Close(r.ctx))
}

// requireEventsOrAStop reads a lone node's stream. Events that it has lost must be reported as trimmed.
func (r *damageRig) requireEventsOrAStop(mayBeLost bool) {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	node := r.Node(1)
	go func() { <-node.Done(); cancel() }()
	var last client.Cursor
	for last.Number < 6 && ctx.Err() == nil {
		events, err := client.Subscribe(ctx, r.ClientConfig(), "s", last)
		for subscribed := err == nil; subscribed; {
			var e client.Event
			e, err = events.Receive(ctx)
			if err == nil {
				require.Equal(r.t, last.Number+1, e.Cursor.Number)
				require.Equal(r.t, fmt.Sprint(e.Cursor.Number), strings.TrimSpace(string(e.Payload)))
				last = e.Cursor
			}
			subscribed = err == nil && last.Number < 6
			if !subscribed {
				events.Close()
			}
		}
		if trimmed, ok := errors.AsType[*client.TrimmedError](err); ok {
			require.True(r.t, mayBeLost)
			last = trimmed.Oldest
		}
	}
	require.NoError(r.t, r.ctx.Err())
}

func (r *damageRig) requireKinds(paths []string, kinds ...string) {
	r.t.Helper()
	for _, kind := range kinds {
		require.Contains(r.t, strings.Join(paths, " "), kind)
	}
}

// Only the log and the streams have no second copy within a directory, so any other damage must end in recovery.
func TestDamageToAnyFileOfALoneNodeLosesNothingOrStopsItsStart(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 1})
		r.giveHistory()
		r.Stop(1)
		sound, want := r.disk, r.probes[1].journal()
		// A power cut can leave this one behind.
		r.write(filepath.Join(filepath.Dir(r.filesOf(1, ".gbsnap")[0]), "dragonboat.snapshot.message"), []byte("a flag file"))
		paths := r.filesOf(1, "")
		r.requireKinds(paths, ".seg", ".image", ".gbsnap", ".sst", ".log", "MANIFEST", "OPTIONS", "marker.", "records", "NODEHOST.ID", "streams/", "1/mark")

		for _, path := range paths {
			for _, harm := range []harm{flipBit, cutShort, removeFile} {
				r.disk = r.copyOfDisk(sound)
				t.Log(harm(r, path))
				ofStreams, err := r.inDir(path, 1, "streams"), r.TryRestart(1)
				if err == nil {
					r.requireEventsOrAStop(ofStreams)
					if r.Node(1).Err() == nil {
						r.Sync()
						require.Equal(t, want, r.probes[1].journal())
					}
					err = r.stopAndTell(1)
				}
				if err != nil && ofStreams {
					require.ErrorContains(t, err, filepath.Dir(path))
					require.ErrorContains(t, err, "move that directory away")
				} else if err != nil {
					require.Equal(t, ".seg", filepath.Ext(path), "%v", err)
					require.ErrorContains(t, err, path)
					require.ErrorContains(t, err, "next step: keep the directory")
				}
			}
		}
	})
}

func TestDamageToWhatAFollowerWasSentIsRepairedOrStopsItsStart(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		l := r.startLoad() // so that Raft's snapshot has entries after its image
		behind := r.follower()
		r.await("a follower has been sent a tail", func() bool {
			r.Partition(behind)
			r.trimPast(r.Sync(), r.others(behind)...)
			r.Heal()
			r.Sync()
			return len(r.filesOf(behind, ".tail")) > 0
		})
		l.finish()
		r.Sync()
		r.Stop(r.Members()...)
		sound := r.disk

		for _, path := range slices.Concat(r.filesOf(behind, ".tail"), r.filesOf(behind, ".image"), r.filesOf(behind, ".gbsnap")) {
			for _, harm := range []harm{flipBit, cutShort} {
				r.disk = r.copyOfDisk(sound)
				t.Log(harm(r, path))
				r.Restart(r.Members()...)
				r.snapshot()
				r.Stop(r.Members()...)
			}
		}

		r.disk = r.copyOfDisk(sound)
		file := r.filesOf(behind, ".gbsnap")[0]
		for _, path := range append(r.filesOf(behind, ".image"), file) {
			removeFile(r, path)
		}
		err := r.TryRestart(behind)
		require.ErrorContains(t, err, file)
		require.ErrorContains(t, err, noLeaderText)
	})
}

// catchUpDespite harms a file of the leader while it runs, and then starts a follower that needs its snapshot and
// its log. It returns the leader, and its failure if it stops.
func (r *damageRig) catchUpDespite(behind cluster.MemberID, harm func(leader cluster.MemberID)) (cluster.MemberID, error) {
	r.t.Helper()
	r.Restart(r.others(behind)...)
	leader, position := r.Leader(), r.Sync()
	// A member that was stopped just after an image makes Raft's snapshot of it now, and harm to the old one would go unseen.
	r.await("Raft's only snapshot is of the newest image", func() bool {
		files := r.filesOf(leader, ".gbsnap")
		return len(files) == 1 && filepath.Base(files[0]) >= fmt.Sprintf("snapshot-%016X", uint64(r.Node(leader).Status().ImagePosition))
	})
	harm(leader)
	r.Restart(behind)
	require.NoError(r.t, r.Node(behind).WaitApplied(r.ctx, position))
	err := r.stopAndTell(leader)
	r.snapshot()
	r.Stop(r.Members()...)
	return leader, err
}

func TestDamageToAnyFileOfARunningLeaderNeverReachesAFollower(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		behind := r.follower()
		r.Stop(behind)
		r.giveHistory()
		r.Stop(r.Members()...)
		sound := r.disk

		for _, kind := range []string{".seg", ".image", ".gbsnap", ".sst", ".log", "records"} {
			r.disk = r.copyOfDisk(sound)
			var paths []string
			_, err := r.catchUpDespite(behind, func(leader cluster.MemberID) {
				paths = r.filesOf(leader, kind)
				for _, path := range paths {
					t.Log(flipBit(r, path))
				}
			})
			require.NotEmpty(t, paths)
			if err != nil {
				named := func(path string) bool { return strings.Contains(err.Error(), path) }
				require.True(t, slices.ContainsFunc(paths, named) || named("/streams cannot be used"), "%v", err)
				require.Regexp(t, "next step: |start the node again", err.Error())
			}
		}
	})
}

func TestALeaderThatCannotReadRaftsSnapshotMakesItAgain(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		behind := r.follower()
		r.Stop(behind)
		s := r.Dial()
		r.send(s, "burst 25 100000") // more than one block
		require.NoError(t, s.Flush(r.ctx))
		r.send(s, "dismiss")
		require.NoError(t, s.Flush(r.ctx))
		r.giveHistory()
		r.Stop(r.Members()...)
		sound := r.disk

		for name, harm := range map[string]harm{"a later block": flipBitAt(-100), "its size": cutShort, "the file": removeFile} {
			r.disk = r.copyOfDisk(sound)
			var path string
			var restarts int
			leader, err := r.catchUpDespite(behind, func(leader cluster.MemberID) {
				path = r.filesOf(leader, ".gbsnap")[0]
				restarts = r.lines.Count(restartText, path)
				t.Log(harm(r, path))
			})
			if name == "the file" { // a node whose files are removed under it stops
				require.ErrorContains(t, err, path)
				require.ErrorContains(t, err, stepStartAgain)
			} else {
				require.NoError(t, err, name)
				require.Equal(t, restarts+1, r.lines.Count(restartText, path), name)
			}
			r.Restart(leader)
			r.Stop(leader)
		}

		// Whoever leads now can send only a file that it has made again.
		r.disk = r.copyOfDisk(sound)
		for _, id := range r.others(behind) {
			flipBitAt(-100)(r, r.filesOf(id, ".gbsnap")[0])
		}
		leader, err := r.catchUpDespite(behind, func(cluster.MemberID) {})
		require.NoError(t, err)
		require.NotZero(t, r.logged(leader, remadeText))
	})
}

// remadeText is in the log of a member that has repaired a file at its start.
const remadeText = "made again"

func TestAMissingSegmentIsNamedUnlessNothingNeedsIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 1})
		r.fill()
		s := r.Dial()
		// The standby is made once a segment is half full, and holds nothing but its header.
		r.await("there is a standby", func() bool {
			r.Restart(1)
			r.say(s, strings.Repeat("x", 500))
			r.Stop(1)
			return len(strings.TrimRight(string(r.read(r.disk, slices.Max(r.filesOf(1, ".seg")))), "\x00")) <= 64
		})
		sound, segments := r.disk, r.filesOf(1, ".seg")
		standby := len(segments) - 1
		require.Greater(t, standby, 2)

		for _, missing := range [][]string{segments[:1], segments[1:2], segments[standby-1 : standby], segments[standby-1:]} {
			r.disk = r.copyOfDisk(sound)
			for _, path := range missing {
				removeFile(r, path)
			}
			err := r.TryRestart(1)
			require.ErrorContains(t, err, missing[0]+" is missing")
			require.ErrorContains(t, err, "next step")
		}
		for _, harm := range []harm{removeFile, flipBitAt(20)} {
			r.disk = r.copyOfDisk(sound)
			harm(r, segments[standby])
			r.Restart(1)
			r.fill()
			r.Stop(1)
		}
	})
}

func TestAPartOfAnotherDirectoryIsRefusedOrMadeAgain(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r, other := startDamageRig(t, rigOptions{}), startDamageRig(t, rigOptions{})
		for _, r := range []*damageRig{r, other} {
			r.giveHistory()
			r.Stop(r.Members()...)
		}
		sound := r.disk

		for _, from := range []struct {
			rig    *damageRig
			member cluster.MemberID
			// What is said of the whole, and of the streams. Those of another member are the same events.
			owner, streams string
		}{{r, 2, "belongs to member 2", ""}, {other, 1, "belongs to cluster", "they are of another cluster"}} {
			disk := from.rig.copyOfDisk(from.rig.disk)
			for part, want := range map[string]string{
				"": from.owner, "store": from.owner, "log": ".seg comes from another data directory", "images": "", "raft": "", "streams": from.streams,
			} {
				r.disk = r.copyOfDisk(sound)
				r.replace(filepath.Join(r.Dir(1), part), disk, filepath.Join(from.rig.Dir(from.member), part))
				if want != "" {
					require.ErrorContains(t, r.TryRestart(1), want, part)
					continue
				}
				r.Restart(r.Members()...)
				r.snapshot()
				r.Stop(r.Members()...)
			}

			// Single files, under the names of those that they replace.
			for suffix, want := range map[string]string{".seg": "another data directory", "records": "different data directories", ".image": "", ".gbsnap": ""} {
				r.disk = r.copyOfDisk(sound)
				theirs := slices.DeleteFunc(r.filesUnder(disk, from.rig.Dir(from.member)), func(p string) bool { return !strings.HasSuffix(p, suffix) })
				r.write(slices.Max(r.filesOf(1, suffix)), r.read(disk, theirs[0]))
				if want != "" {
					require.ErrorContains(t, r.TryRestart(1), want, suffix)
					continue
				}
				r.Restart(r.Members()...)
				r.snapshot()
				r.Stop(r.Members()...)
			}
			r.disk = sound
		}
	})
}
