//go:build browser

package monitortests

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

var (
	screenshots = flag.String("screenshots", "", "a directory for pictures of the status page")
	chartSpan   = flag.Int("chart-seconds", 3, "how much load the charts must show")
)

// load sends a burst every few milliseconds, until stop.
func (r *rig) load() (stop func()) {
	s := r.Dial(r.Clients)
	ctx, cancel := context.WithCancel(r.Ctx)
	var sending sync.WaitGroup
	sending.Go(func() {
		for ticks := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-ticks {
			burst := 60 + 10*(time.Now().Second()%10)
			for range burst {
				_, _ = s.Send(ctx, []byte("an order")) // the chart of the rate tells whether they arrive
			}
			for range burst {
				_, _ = s.Receive(ctx)
			}
		}
	})
	return func() { cancel(); sending.Wait() }
}

// requireSound looks at the page at several widths.
func (c *chromium) requireSound(name string) {
	c.t.Helper()
	for _, view := range []struct {
		width  int
		scheme string
	}{{320, "dark"}, {390, "light"}, {820, "dark"}, {1280, "light"}} {
		c.resize(view.width, view.scheme)
		assert.Zero(c.t, evaluate[int](c, "document.documentElement.scrollWidth - document.documentElement.clientWidth"), "%s overflows at %d", name, view.width)
		if *screenshots != "" {
			c.screenshot(*screenshots, fmt.Sprintf("%s-%d", name, view.width))
		}
	}
	assert.Equal(c.t, "grid", evaluate[string](c, `getComputedStyle(document.querySelector(".charts")).display`), "the policy lets the style in")
	assert.Zero(c.t, evaluate[int](c, `document.querySelectorAll("script, img, form, iframe, link").length`))
	assert.Empty(c.t, c.events["Log.entryAdded"])
	for _, request := range c.events["Network.requestWillBeSent"] {
		assert.Contains(c.t, request, `"type":"Document"`)
	}
}

func TestThePageInABrowser(t *testing.T) {
	c, r := startChromium(t), newRig(t, cluster.Init, 3)
	for i := range r.Configs {
		r.Configs[i].ElectionTimeout = time.Second
	}
	defer r.start().load()()
	_, err := client.Snapshot(r.Ctx, r.Clients)
	require.NoError(t, err)

	var leader, follower cluster.MemberID
	shows := func(what string, condition func() bool) {
		t.Helper()
		r.Await("the page shows "+what, func() bool {
			time.Sleep(time.Second / 2) // each look costs a browser's work
			leader, follower = r.roles()
			c.open(r.page(leader) + "?paused")
			return condition()
		})
	}
	shows("three ready members, and lines in every chart", func() bool {
		lengths := evaluate[[]float64](c, `[...document.querySelectorAll("path.line")].map(p => p.getBBox().width)`)
		return slices.Equal(c.texts("#members .state"), []string{"ready", "ready", "ready"}) && c.texts("figure b")[0] != "0" &&
			slices.Equal(slices.Sorted(slices.Values(c.texts("#members .role"))), []string{"follower", "follower", "leader"}) &&
			len(c.texts(".notice")) == 0 && len(lengths) == 9 && slices.Min(lengths) >= 10*float64(*chartSpan)
	})
	assert.Equal(t, []string{r.Clients.Cluster}, c.texts("h1"))
	assert.Len(t, c.texts("#snapshots tbody tr"), 1)
	assert.Contains(t, strings.Join(c.texts("#events li"), "\n"), "a leader was elected")
	c.requireSound("loaded")

	c.awaitLoad(func() { evaluate[any](c, `document.querySelector("#members a").click()`) })
	other := fmt.Sprint("Member ", map[bool]int{true: 2, false: 1}[leader == 1])
	assert.Contains(t, evaluate[string](c, "document.title"), strings.ToLower(other))
	c.awaitLoad(func() {}) // it reloads by itself
	c.open("about:blank")

	down, notice := follower, fmt.Sprintf("Member %d does not answer this node. The cluster cannot lose another voter.", follower)
	require.NoError(t, r.Nodes[down].Close())
	shows("a member down", func() bool { return slices.Contains(c.texts(".notice"), notice) })
	assert.Equal(t, "no answer", c.texts("#members .state")[down-1])
	c.requireSound("down")

	lone := named(t, hostile)
	lone.complain(1, hostile+strings.Repeat("w", 300))
	c.open(lone.page(1) + "?paused")
	assert.Equal(t, []string{`<script>document.title="x"</script><img src=x onerror=alert(1)>\x1b[2J\u202e`}, c.texts("h1"))
	assert.Contains(t, strings.Join(c.texts("#events li"), "\n"), "<img src=x onerror=alert(1)>")
	c.requireSound("hostile")
}
