package main

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const hostile = "\x1b[2J\u009b\x7f\n"

// writtenLog is a member of three, with one entry in each frame. The last is not known to be committed.
func writtenLog(t *testing.T) (dir, segment string) {
	encode := func(b batch.Batch) []byte { return bytes.Clone(new(batch.Encoder).Encode(&b)) }
	say := func(number uint64, text string) []batch.Run {
		q := run.NewQueue(number - 1)
		copy(q.Append(len(text)), text)
		return []batch.Run{{Session: 1, Epoch: 1, Messages: q.Take(1 << 10)}}
	}
	limits := lockstep.Limits{MaxMessageBytes: 100, MaxSessions: 1, OutboxSoftBytes: 100, OutboxHardBytes: 100, OutboxTotalBytes: 100}
	confirmed := confirm.Record{Output: confirm.Digests{Last: 7, Values: []uint64{0xabc}}}
	// A report as logs of version 1 have it: the identifier, member 2, position 1, not of an image, and a digest of 0.
	oldReport := slices.Concat([]byte("\x00\x00\x00\x00LSR1"), []byte{0: 2, 7: 0}, []byte{0: 1, 7: 0}, []byte{0}, make([]byte, 8))
	entries := [][]byte{
		nil,
		encode(batch.Batch{Term: 2, Time: 1e9, Leadership: &batch.NewLeadershipTerm{Leader: 3, Limits: limits}}),
		encode(batch.Batch{Term: 2, Number: 1, Time: 2e9, Connects: []batch.Connect{{Name: hostile, Connection: 1, TokenHash: batch.TokenHash{'s', 'e', 'c'}}}}),
		encode(batch.Batch{Term: 2, Number: 3, Time: 9e9, Runs: say(2, "early")}),
		encode(batch.Batch{Term: 2, Number: 2, Time: 3e9, Runs: say(1, hostile)}),
		oldReport,
		encode(batch.Batch{Term: 2, Number: 3, Time: 9e9, Runs: say(2, "early"), Ends: []batch.End{{Session: 1, Epoch: 1, Ending: schema.EndingClient}}}),
		encode(batch.Batch{Term: 2, Number: 4, Time: 9e9, Confirmed: confirmed, Action: batch.ClusterActionRequest{Action: schema.ActionSnapshot, Taker: 2}}),
	}
	dir = t.TempDir()
	o := log.Options{Dir: filepath.Join(dir, datadir.LogDir), Owner: 1}
	require.NoError(t, log.Create(o))
	l, err := log.Open(o)
	require.NoError(t, err)
	for i, data := range entries {
		e := log.Entry{Index: lockstep.Position(i + 1), Term: 2}
		if data != nil {
			e.Type, e.Data = uint8(pb.EncodedEntry), append([]byte{0}, data...)
		}
		require.NoError(t, l.Append(log.Step{State: log.State{Term: 2, Commit: e.Index - 1}, Entries: []log.Entry{e}}))
	}
	require.NoError(t, l.Close())
	records, err := store.Open(vfs.Default, filepath.Join(dir, datadir.StoreDir), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	require.NoError(t, records.Put(datadir.IdentityKey, datadir.Identity{Format: 1, Cluster: "c", Member: 1, Founders: []lockstep.MemberID{1, 2, 3}, Directory: 1}))
	require.NoError(t, records.Put(datadir.LogNoteKey, datadir.LogNote{End: l.End()}))
	require.NoError(t, records.Put(datadir.QuarantineKey, []lockstep.Poison{
		{Position: 7, Session: 1, Message: 2}, {Position: 7, Hook: batch.HookTimer, Index: 1, Subject: "the timer of kind 1 and id 2"},
	}))
	require.NoError(t, records.Put(datadir.PoisonKey, lockstep.Poison{Position: 7, Hook: batch.HookClose, Index: 2, Session: 1}))
	require.NoError(t, records.Close())
	return dir, filepath.Join(o.Dir, "0000000000000001.seg")
}

func TestDumpShowsEveryKindOfEntry(t *testing.T) {
	t.Parallel()
	dir, _ := writtenLog(t)
	out, err := execute(t, "log", "dump", dir)
	require.NoError(t, err)
	assert.Equal(t, `1 term 2 Raft's own
2 term 2 batch 2.0 1970-01-01T00:00:01Z fence passed
  member 3 leads
3 term 2 batch 2.1 1970-01-01T00:00:02Z fence passed
  open: principal "", name "\x1b[2J\u009b\x7f\n"
4 term 2 batch 2.3 1970-01-01T00:00:09Z fence skipped
  session 1 epoch 1, received 0
    message 2 "early"
5 term 2 batch 2.2 1970-01-01T00:00:03Z fence passed
  session 1 epoch 1, received 0
    message 1 "\x1b[2J\u009b\x7f\n"
6 term 2 report: member 2's output at 1 is 0000000000000000
7 term 2 batch 2.3 1970-01-01T00:00:09Z fence passed
  session 1 epoch 1, received 0
    message 2 "early" (quarantined)
  session 1 epoch 1 ends: client
  quarantined: OnTimerEvent for the timer of kind 1 and id 2
  the service panicked: OnSessionClose for session 1
8 term 2 batch 2.4 1970-01-01T00:00:09Z fence passed, confirms 0000000000000abc at 7 (not known to be committed)
  snapshot by member 2
`, out)

	out, err = execute(t, "log", "dump", dir, "--from", "5", "--to", "6", "--session", "1", "--hex")
	require.NoError(t, err)
	assert.Regexp(t, `^5 .* fence passed.*\n.*\n    message 1 1b5b324ac29b7f0a\n$`, out)

	out, err = execute(t, "log", "dump", dir, "--json")
	require.NoError(t, err)
	assert.Regexp(t, `^([ -~]+\n){8}$`, out)
	assert.Contains(t, out, `"payload":"1b5b324ac29b7f0a"`)
	var open struct{ Connects []struct{ Name string } }
	require.NoError(t, json.Unmarshal([]byte(strings.Split(out, "\n")[2]), &open))
	assert.Equal(t, hostile, open.Connects[0].Name)

	_, err = execute(t, "log", "dump", dir, "--from", "9")
	require.ErrorContains(t, err, "holds only entries 1 to 8")
	assert.Equal(t, 1, exitStatus(err))
}

func TestAnImageShowsThatItsPositionIsCommitted(t *testing.T) {
	t.Parallel()
	dir, _ := writtenLog(t)
	logger := slog.New(slog.DiscardHandler)
	records, err := store.Open(vfs.Default, filepath.Join(dir, datadir.StoreDir), logger)
	require.NoError(t, err)
	images, err := snapshot.Open(snapshot.Options{FS: vfs.Default, Dir: filepath.Join(dir, datadir.ImageDir), Catalog: records, Logger: logger})
	require.NoError(t, err)
	require.NoError(t, images.Save(8, func(io.Writer) error { return nil }))
	require.NoError(t, records.Close())

	out, err := execute(t, "log", "dump", dir)
	require.NoError(t, err)
	assert.Contains(t, out, "8 term 2 batch 2.4 1970-01-01T00:00:09Z fence passed, confirms 0000000000000abc at 7\n")
}

func TestASkippedBatchsTimeDoesNotEndAReplay(t *testing.T) {
	t.Parallel()
	dir, _ := writtenLog(t)
	result, err := cluster.Replay(t.Context(), cluster.ReplayOptions{Dir: dir, Until: time.Unix(3, 0)}, func() service.ClusteredService { return fixed{} })
	require.NoError(t, err)
	assert.EqualValues(t, 6, result.To)
}

func TestADamagedLogIsReadUpToTheDamageAndLeftAsItIs(t *testing.T) {
	for name, harm := range map[string]func(data []byte, at int) []byte{
		"a flipped bit": func(data []byte, at int) []byte { data[at] ^= 1; return data },
		"cut short":     func(data []byte, at int) []byte { return data[:at] },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, segment := writtenLog(t)
			out, err := execute(t, "log", "verify", dir)
			require.NoError(t, err)
			assert.Contains(t, out, "Entries 1 to 8, known to be committed up to 7: 6 batches with 3 messages.\nThe log is sound.")

			data, err := os.ReadFile(segment)
			require.NoError(t, err)
			data = harm(data, bytes.Index(data, []byte("early")))
			require.NoError(t, os.WriteFile(segment, data, 0o600))
			out, err = execute(t, "log", "verify", dir, "--json")
			assert.Equal(t, exitFinding, exitStatus(err))
			assert.Contains(t, out, `"sound":false,"damage":["log: `+segment+" is damaged at offset")
			out, err = execute(t, "log", "dump", dir)
			assert.Equal(t, exitFinding, exitStatus(err))
			assert.Regexp(t, `\n3 term 2 .*not known to be committed.\n  open.*\n$`, out)

			factory := func() service.ClusteredService { return fixed{} }
			_, err = cluster.Replay(t.Context(), cluster.ReplayOptions{Dir: dir}, factory)
			require.ErrorContains(t, err, "can be replayed up to position 2")
			result, err := cluster.Replay(t.Context(), cluster.ReplayOptions{Dir: dir, To: 2}, factory)
			require.NoError(t, err)
			assert.Len(t, result.Warnings, 1)

			after, err := os.ReadFile(segment)
			require.NoError(t, err)
			assert.Equal(t, data, after)
		})
	}
}

func TestTheFenceOfATrimmedLogIsKnownFromTheNextTerm(t *testing.T) {
	t.Parallel()
	path, _ := writtenLog(t)
	require.NoError(t, withDirectory(t.Context(), path, func(dir *datadir.View) error {
		dir.First = 5
		fence, _ := newFenceTracker(dir, 5)
		var got []string
		for i, e := range []struct {
			term lockstep.Term
			b    batch.Batch
		}{{2, batch.Batch{Term: 2, Number: 7}}, {2, batch.Batch{Term: 1}}, {3, batch.Batch{Term: 3, Number: 1}}, {3, batch.Batch{Term: 3}}, {3, batch.Batch{Term: 3}}} {
			fence.before(lockstep.Position(5+i), e.term)
			got = append(got, fence.judge(e.term, &e.b))
		}
		assert.Equal(t, []string{"unknown", "skipped", "skipped", "passed", "skipped"}, got)
		return nil
	}))
}
