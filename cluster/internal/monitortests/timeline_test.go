package monitortests

import (
	"context"
	"fmt"
	"html"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// clusterClock is not the machine's, so an event that is dated by the wrong one shows.
func clusterClock() time.Time { return time.Now().Add(time.Hour) }

const minFreeBytes = 64 << 20

// tightDisk has too little room while it is low, except in one directory if that is set.
type tightDisk struct {
	vfs.FS
	low    atomic.Bool
	except atomic.Pointer[string]
}

func (d *tightDisk) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	if except := d.except.Load(); d.low.Load() && (except == nil || !strings.HasPrefix(path, *except)) {
		return vfs.DiskUsage{AvailBytes: minFreeBytes * 3 / 4, TotalBytes: 1 << 40}, nil
	}
	return d.FS.GetDiskUsage(path)
}

// simulated starts three members on a network and a disk in memory, within synctest.Test.
func simulated(t *testing.T, configure ...func(*cluster.Config)) (*rig, *testkit.Network) {
	network := testkit.NewMemoryNetwork(time.Millisecond)
	t.Cleanup(network.Close)
	r := &rig{quirks: map[cluster.MemberID]*quirks{}}
	r.Rig = testrig.OnNetwork(t, network, "test", "/data", 3, func(id cluster.MemberID) service.ClusteredService { return &subject{quirks: r.quirks[id]} })
	r.browser = &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		return network.Host(testkit.Clients).Dial(ctx, address)
	}}}
	env := environment.From(r.Ctx)
	env.FS = &tightDisk{FS: vfs.NewMem()}
	r.Ctx = environment.With(r.Ctx, env)
	for _, id := range r.Members() {
		c := r.Configs[id]
		r.quirks[id], c.HTTPAddress, c.Clock, c.MinFreeBytes = new(quirks), r.NewAddress(id), clusterClock, minFreeBytes
		r.Layout.Pages = append(r.Layout.Pages, "http://"+c.HTTPAddress+"/")
		for _, change := range configure {
			change(c)
		}
	}
	require.NoError(t, cluster.Format(r.Ctx, r.AllConfigs()...))
	return r.start(), network
}

// crash stops a node, and leaves its mark and its timeline as a kill would have.
func (r *rig) crash(id cluster.MemberID) {
	r.T.Helper()
	files, before := environment.From(r.Ctx).FS, map[string][]byte{}
	for _, name := range []string{"mark", "timeline"} {
		path := files.PathJoin(r.Configs[id].Dir, name)
		r.Await("the node has written "+name, func() (ok bool) {
			content, err := disk.ReadFile(files, path)
			before[path] = content
			return err == nil
		})
	}
	r.Stop(id)
	for path, content := range before {
		r.overwrite(path, content)
	}
}

func (r *rig) overwrite(path string, content []byte) {
	r.T.Helper()
	require.NoError(r.T, disk.Replace(environment.From(r.Ctx).FS, path, func(to io.Writer) error {
		_, err := to.Write(content)
		return err
	}))
}

type row struct {
	at   time.Time
	text string
}

var rowPattern = regexp.MustCompile(`<time datetime="([^"]+)">.*<span class="text">(.*) <code>(.*)</code>`)

// timeline is oldest first.
func (r *rig) timeline(id cluster.MemberID) (rows []row) {
	r.T.Helper()
	for _, match := range slices.Backward(rowPattern.FindAllStringSubmatch(r.get(id, "?paused").body, -1)) {
		at, err := time.Parse(time.RFC3339, match[1])
		require.NoError(r.T, err)
		rows = append(rows, row{at, strings.TrimSpace(html.UnescapeString(match[2] + " " + match[3]))})
	}
	return rows
}

// oneTimeline gives the members some simulated seconds, and requires that all then show the same.
func (r *rig) oneTimeline() []row {
	r.T.Helper()
	time.Sleep(5 * time.Second)
	rows := r.timeline(1)
	for id := range r.Nodes {
		require.Equal(r.T, rows, r.timeline(id), "member %d", id)
	}
	return rows
}

func matching(rows []row, pattern string) []row {
	wanted := regexp.MustCompile(pattern)
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !wanted.MatchString(r.text) })
}

// assertOnce allows for the second between two heartbeats.
func assertOnce(t *testing.T, rows []row, at time.Time, format string, args ...any) {
	t.Helper()
	pattern := fmt.Sprintf(format, args...)
	if found := matching(rows, pattern); assert.Len(t, found, 1, "%s in %v", pattern, rows) {
		assert.WithinDuration(t, at, found[0].at, 1100*time.Millisecond, pattern)
	}
}

func TestEveryMemberShowsOneTimelineOfAnIncident(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r, _ := simulated(t)
		leader, follower := r.roles()
		step := func(do func()) time.Time {
			time.Sleep(6 * time.Second)
			defer do()
			return clusterClock()
		}
		admin := func(act func(context.Context, client.Config) (client.Position, error)) func() {
			return func() {
				_, err := act(r.Ctx, r.Clients)
				require.NoError(t, err)
			}
		}
		crashed := step(func() { r.crash(leader) })
		abandoned := step(func() {
			gateway := r.Clients
			gateway.Session.Name, gateway.Session.Timeout = "gateway-7", 3*time.Second
			r.Dial(gateway).Detach()
		})
		suspended, resumed := step(admin(client.Suspend)), step(admin(client.Resume))
		r.quirks[follower].noImages.Store(true)
		failed := step(func() { _, _ = client.Snapshot(r.Ctx, r.Clients) }) // it fails only if that member leads
		back := step(func() { r.quirks[follower].noImages.Store(false); r.Start(leader) })

		rows := r.oneTimeline()
		assertOnce(t, rows, crashed, `^Member %d crashed`, leader)
		assertOnce(t, rows, crashed, `^Member %d stopped answering members \d and \d$`, leader)
		assertOnce(t, matching(rows, "was elected")[1:], crashed, `^Member [^%d] was elected`, leader)
		assertOnce(t, rows, abandoned.Add(3*time.Second), `^A session expired.*gateway-7`)
		assertOnce(t, rows, suspended, `suspended`)
		assertOnce(t, rows, resumed, `resumed`)
		assertOnce(t, rows, failed, `^Member %d failed to take a snapshot.*no image today`, follower)
		assertOnce(t, matching(rows, "started")[3:], back, `^Member %d started`, leader)
		assertOnce(t, rows, back, `^Member %d answers members \d and \d again`, leader)
		assert.Empty(t, matching(rows, "stopped in order"))
		assert.NotContains(t, r.get(leader, "?paused").body, "a leader was elected", "its log dates an old election at its start")

		// An image covers all of that, so no replay can bring it back.
		step(admin(client.Snapshot))
		stopped := step(func() { r.Stop(1, 2, 3) })
		r.overwrite("/data/node-2/timeline", []byte("damaged"))
		step(r.StartAll)
		after := r.oneTimeline()
		assert.Equal(t, rows, after[:len(rows)])
		assertOnce(t, after, stopped, `^Member 1 stopped in order`)
	})
}

func TestTheTimelineDatesChangesOfMembersOnce(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r, _ := simulated(t)
		time.Sleep(5 * time.Second)
		replaced := clusterClock()
		require.NoError(t, client.ReplaceMember(r.Ctx, r.Clients, client.MemberChange{ID: 3, NoWait: true}))
		<-r.Nodes[3].Done()
		time.Sleep(10 * time.Second)
		for _, id := range []cluster.MemberID{1, 2} {
			assert.Contains(t, r.get(id, "").body, "<h1>Taking messages, but with no voter to spare: member 3 is invited, with no node yet.</h1>")
		}
		r.Stop(2)
		r.Start(2)
		time.Sleep(10 * time.Second)
		joined := clusterClock()
		r.Configs[3].Dir += "-new"
		r.Start(3)

		rows := r.oneTimeline()
		assert.Len(t, matching(rows, "invited|removed|voter"), 4, "%v", rows)
		assertOnce(t, rows, replaced, "^Member 3 is to be replaced")
		assertOnce(t, rows, replaced, "^Member 3 was removed")
		for _, what := range []string{"joined", "became a voter"} {
			require.Len(t, matching(rows, "^Member 3 "+what), 1)
			assert.WithinRange(t, matching(rows, "^Member 3 "+what)[0].at, joined.Add(-time.Millisecond), clusterClock())
		}
	})
}

func TestASuspensionForDiskSpaceIsOnTheTimeline(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r, _ := simulated(t)
		_, follower := r.roles()
		files := environment.From(r.Ctx).FS.(*tightDisk)
		time.Sleep(5 * time.Second)
		full := clusterClock()
		files.low.Store(true)
		time.Sleep(10 * time.Second)
		assert.Contains(t, r.get(follower, "").body, "<h1>Not taking messages: the cluster is suspended, since its leader is low on disk space")
		freed := clusterClock()
		files.low.Store(false)
		rows := r.oneTimeline()
		assertOnce(t, rows, full, "^The cluster was suspended, since its leader is low")
		assertOnce(t, rows, freed, "^The cluster was resumed")

		// This one ends with a handover.
		files.low.Store(true)
		time.Sleep(10 * time.Second)
		leader := r.Nodes[1].Status().Leader
		follower = leader%3 + 1
		files.except.Store(&r.Configs[follower].Dir)
		r.Await("the member with room leads", func() bool { return r.Nodes[follower].Status().Role == client.Leader })
		handedOver := clusterClock()
		assertOnce(t, r.oneTimeline(), handedOver, "^Member %d no longer leads, which ends the suspension", leader)
	})
}

func TestBothSidesOfAPartitionAreOnTheTimeline(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r, network := simulated(t)
		time.Sleep(5 * time.Second)
		cut := clusterClock()
		heal := network.Impose(testkit.Rule{Drop: true, Match: func(l testkit.Link) bool {
			return l.From != testkit.Clients && l.To != testkit.Clients && (l.From == 3) != (l.To == 3)
		}})
		time.Sleep(20 * time.Second)
		heal()
		time.Sleep(5 * time.Second)
		rows := r.oneTimeline()
		assertOnce(t, rows, cut, "^Member 3 stopped answering members 1 and 2")
		assertOnce(t, rows, cut, "^Member 1 stopped answering member 3")
		assert.Len(t, matching(rows, "answers member.* again"), 3)
	})
}

func TestAnArchiveThatIsDownIsInTheVerdictAndOnTheTimeline(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r, _ := simulated(t, func(c *cluster.Config) { c.Archive = "/archive" })
		files, session := environment.From(r.Ctx).FS, r.Dial(r.Clients)
		leader, follower := r.roles()
		r.call(session, "one")
		time.Sleep(15 * time.Second)
		assert.Contains(t, r.get(follower, "").body, "<h1>Taking messages: ")

		require.NoError(t, files.Rename("/archive", "/elsewhere"))
		r.call(session, "two")
		r.Await("the leader misses its archive", func() bool { return r.Nodes[leader].Status().Archive.Problem != "" })
		noticed := clusterClock()
		time.Sleep(15 * time.Second)
		assert.Regexp(t, `notice warning.*\s*<h1>Taking messages, but member \d has an archive that was emptied or swapped`, r.get(follower, "").body)

		require.NoError(t, files.Rename("/elsewhere", "/archive"))
		r.Await("the leader has its archive", func() bool { return r.Nodes[leader].Status().Archive.Problem == "" })
		back := clusterClock()
		time.Sleep(15 * time.Second)
		rows := r.oneTimeline()
		assertOnce(t, rows, noticed, "^Member %d has an archive that was emptied or swapped", leader)
		assertOnce(t, rows, back, "^Member %d finds the archive up to date again", leader)
		assert.Contains(t, r.get(follower, "").body, "<h1>Taking messages: ")
	})
}
