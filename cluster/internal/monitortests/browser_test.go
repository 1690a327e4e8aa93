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

// burstMessages is far more than load sends in a second.
const burstMessages = 300_000

// load sends a burst every few milliseconds, until stop.
func (r *rig) load() (stop func()) {
	gateway := r.Clients
	gateway.Session.Name = "gateway-1"
	s := r.Dial(gateway)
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
	assert.Zero(c.t, evaluate[int](c, `document.querySelectorAll("script[src], #page script, img, form, iframe, link").length`))
	assert.Empty(c.t, c.events["Log.entryAdded"])
	for _, request := range c.events["Network.requestWillBeSent"] {
		assert.Regexp(c.t, `"type":"(Document|Fetch)"`, request)
	}
}

func TestThePageInABrowser(t *testing.T) {
	t.Parallel()
	c, r := startChromium(t), newRig(t, cluster.Init, 3)
	for i := range r.Configs {
		r.Configs[i].ElectionTimeout = time.Second
	}
	defer r.start().load()()
	_, err := client.Snapshot(r.Ctx, r.Clients)
	require.NoError(t, err)

	idle := r.Clients
	idle.Session.Name, idle.Session.DisconnectTimeout = "risk-feed", time.Second
	r.Dial(idle).Detach()

	leader, follower := r.roles()
	c.open(r.page(leader))
	r.Await("the page shows lines in every chart", func() bool {
		time.Sleep(time.Second / 2) // each look costs a browser's work
		lengths := evaluate[[]float64](c, `[...document.querySelectorAll("path.line")].map(p => p.getBBox().width)`)
		return c.texts("figure b")[0] != "0" && len(lengths) == 9 && slices.Min(lengths) >= 10*float64(*chartSpan)
	})
	r.awaitVerdict(c, "good", "Taking messages")
	assert.Equal(t, []string{"ready", "ready", "ready"}, c.texts("#members .state"))
	assert.Equal(t, []string{"follower", "follower", "leader"}, slices.Sorted(slices.Values(c.texts("#members .role"))))
	assert.Equal(t, []string{r.Clients.Cluster}, c.texts("#cluster"))
	assert.Len(t, c.texts("#snapshots tbody tr"), 1)
	c.requireSound("loaded")

	c.awaitLoad(func() { evaluate[any](c, fmt.Sprintf(`document.getElementById("member-%d").click()`, follower)) })
	assert.Contains(t, evaluate[string](c, "document.title"), fmt.Sprint("· member ", follower))
	r.awaitText(c, "#sessions h2", "1 disconnected · 1 connected")
	assert.Equal(t, []string{"gateway-1 no. 1", "risk-feed no. 2"}, c.texts("#sessions tbody th"))
	c.open("about:blank")

	// A member that restarts replays a burst, which its chart must not take for the present.
	r.Stop(follower)
	burst := r.Dial(r.Clients)
	var receiving sync.WaitGroup
	receiving.Go(func() {
		for range burstMessages {
			_, _ = burst.Receive(r.Ctx) // a failure is the sender's too
		}
	})
	for range burstMessages {
		_, err := burst.Send(r.Ctx, []byte("an order"))
		require.NoError(t, err)
	}
	receiving.Wait()
	r.Start(follower)
	c.open(r.page(follower))
	r.awaitText(c, "figure:first-child .values", "k")
	assert.Regexp(t, `^\d\d?k `, c.texts("figure .values")[0])
	c.requireSound("replayed")

	lone := named(t, hostile)
	lone.complain(1, hostile+strings.Repeat("w", 300))
	c.open(lone.page(1) + "?paused")
	assert.Equal(t, []string{`<script>document.title="x"</script><img src=x onerror=alert(1)>\x1b[2J\u202e`}, c.texts("#cluster"))
	assert.Contains(t, strings.Join(c.texts("#events li"), "\n"), "<img src=x onerror=alert(1)>")
	c.requireSound("hostile")
}
