//go:build browser

package monitortests

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// awaitText looks at the open page, which must bring itself up to date.
func (r *rig) awaitText(c *chromium, selector, text string) {
	r.T.Helper()
	r.Await(fmt.Sprintf("%s shows %q", selector, text), func() bool {
		time.Sleep(100 * time.Millisecond) // each look costs a browser's work
		return strings.Contains(strings.Join(c.texts(selector), "\n"), text)
	})
}

// awaitVerdict requires it to be the first line, in the colour of its level, and the start of the title.
func (r *rig) awaitVerdict(c *chromium, level, text string) {
	r.T.Helper()
	var line, title, class string
	r.Await("the first line says "+text, func() bool {
		time.Sleep(100 * time.Millisecond)
		seen := evaluate[[3]string](c, `[document.body.innerText.trim().split("\n")[0], document.title, document.getElementById("verdict").className]`)
		line, title, class = seen[0], seen[1], seen[2]
		return strings.Contains(line, text) && class == "notice "+level
	})
	assert.True(r.T, strings.HasPrefix(title, line+" · "), title)
}

func TestAnIncidentInABrowser(t *testing.T) {
	t.Parallel()
	c, r := startChromium(t), newRig(t, cluster.Init, 3)
	env := environment.From(r.Ctx)
	files := &tightDisk{FS: env.FS}
	files.except.Store(&r.Configs[1].Dir)
	env.FS = files
	r.Ctx = environment.With(r.Ctx, env)
	for _, config := range r.Configs {
		config.ElectionTimeout, config.PreferredLeader, config.MinFreeBytes = time.Second, 1, minFreeBytes
	}
	r.start()
	c.open(r.page(1))
	r.awaitVerdict(c, "good", "Taking messages: member 1 leads, and all 3 voters are well.")

	files.low.Store(true)
	r.awaitVerdict(c, "warning", "no voter to spare: members 2 and 3 are low on disk space.")
	assert.Equal(t, []string{"ready", "sick", "sick"}, c.texts("#members .state"))
	c.requireSound("low")
	files.low.Store(false)
	r.awaitText(c, "#timeline li", "Member 3 is well again")

	r.quirks[2].noImages.Store(true)
	_, err := client.Snapshot(r.Ctx, r.Clients)
	require.NoError(t, err)
	r.awaitVerdict(c, "warning", "member 2 has failed to take its latest snapshot.")
	c.requireSound("snapshot")
	r.quirks[2].noImages.Store(false)
	_, err = client.Snapshot(r.Ctx, r.Clients)
	require.NoError(t, err)

	_, err = client.Suspend(r.Ctx, r.Clients)
	require.NoError(t, err)
	r.awaitVerdict(c, "error", "Not taking messages: an operator has suspended the cluster.")
	c.requireSound("suspended")
	_, err = client.Resume(r.Ctx, r.Clients)
	require.NoError(t, err)

	gateway := r.Clients
	gateway.Session.Name, gateway.Session.Timeout = "gateway-7", time.Second
	r.Dial(gateway).Detach()
	r.awaitText(c, "#timeline li", "gateway-7")

	r.crash(2)
	r.Stop(3)
	r.awaitVerdict(c, "error", "Not taking messages: members 2 and 3 do not answer, which leaves no majority.")
	assert.Equal(t, []string{"Member 2", "Member 3"}, c.texts("#members a"))
	r.awaitText(c, "#timeline li", "Member 3 stopped answering")
	c.requireSound("two-down")
	r.Start(2, 3)
	r.awaitVerdict(c, "good", "all 3 voters are well")

	require.NoError(t, client.ReplaceMember(r.Ctx, r.Clients, client.MemberChange{ID: 3, NoWait: true}))
	r.awaitVerdict(c, "warning", "no voter to spare: member 3 is invited, with no node yet.")
	assert.Equal(t, "invited", c.texts("#members .role")[2])
	r.awaitText(c, "#timeline li", "Member 3 was removed")
	c.requireSound("replace")

	// A member that was down for a part of it shows all.
	c.open(r.page(2) + "?paused")
	rest := strings.Join(c.texts("#timeline li"), "\n")
	for _, event := range slices.Backward([]string{
		"Member 1 was elected", "Member 2 is low on disk space", "Member 2 failed to take a snapshot", "An operator suspended", "was resumed", "A session expired",
		"Member 3 stopped answering member 1", "Member 3 answers member 1 again", "Member 3 is to be replaced",
	}) {
		var found bool
		_, rest, found = strings.Cut(rest, event)
		require.True(t, found, "%q is missing, or out of order, in %q", event, c.texts("#timeline li"))
	}
	r.awaitText(c, "#timeline li", "Member 2 crashed")
}

// gatedListener answers nobody while its gate is locked, as the port of a frozen process does.
type gatedListener struct {
	net.Listener
	gate *sync.Mutex
}

func (l gatedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	l.gate.Lock()
	defer l.gate.Unlock()
	return conn, err
}

// withGatedPage starts three members. Freeze holds up the HTTP port of the first.
func withGatedPage(t *testing.T) (r *rig, freeze func() (thaw func())) {
	r = newRig(t, cluster.Init, 3)
	var gate sync.Mutex
	env := environment.From(r.Ctx)
	listen := env.Listen
	env.Listen = func(address string) (net.Listener, error) {
		listener, err := listen(address)
		if err == nil && address == r.Configs[1].HTTPAddress {
			listener = gatedListener{listener, &gate}
		}
		return listener, err
	}
	r.Ctx = environment.With(r.Ctx, env)
	for _, config := range r.Configs {
		config.ElectionTimeout = time.Second
	}
	return r.start(), func() func() {
		gate.Lock()
		thaw := sync.OnceFunc(gate.Unlock)
		t.Cleanup(thaw)
		return thaw
	}
}

const colours = `[...document.querySelectorAll("#verdict, #members .badge")].map(e => getComputedStyle(e).color)`

func TestATabOnAFrozenNodeInABrowser(t *testing.T) {
	t.Parallel()
	c := startChromium(t)
	r, freeze := withGatedPage(t)
	c.open(r.page(1))
	r.awaitVerdict(c, "good", "Taking messages")
	green := evaluate[[]string](c, colours)[0]
	evaluate[any](c, `document.getElementById("member-3").focus()`)
	requireLinksAndFocus := func() {
		t.Helper()
		require.Equal(t, []string{r.page(2), r.page(3)}, evaluate[[]string](c, `[...document.querySelectorAll("#members a")].map(a => a.href)`))
		require.Equal(t, r.page(3), evaluate[string](c, "document.activeElement.href"))
	}
	awaitStale := func(stale bool) {
		t.Helper()
		r.Await("the tab knows whether it is out of date", func() bool {
			time.Sleep(100 * time.Millisecond)
			seen := evaluate[[2]string](c, "[document.title, document.body.innerText.trim()]")
			return stale == strings.HasPrefix(seen[0], "Out of date") && stale == strings.HasPrefix(seen[1], "Out of date: member 1 has given no status since")
		})
		if stale {
			assert.NotContains(t, evaluate[[]string](c, colours), green)
		}
		requireLinksAndFocus()
	}

	thaw := freeze()
	awaitStale(true)
	c.requireSound("frozen")
	thaw()
	awaitStale(false)
	r.Stop(1)
	awaitStale(true)
	r.Start(1)
	awaitStale(false)
	r.awaitText(c, "#timeline li", "Member 1 stopped in order")
	requireLinksAndFocus()

	// The same goes for a tab without scripts.
	r.awaitVerdict(c, "good", "Taking messages")
	c.call("Emulation.setScriptExecutionDisabled", object{"value": true}, nil)
	c.open(r.page(1))
	c.awaitLoad(func() {}) // it reloads by itself
	assert.Empty(t, evaluate[string](c, "document.documentElement.className"))
	assert.NotContains(t, evaluate[string](c, "document.body.innerText"), "Out of date")
	// The debugger gets no answer from a tab that waits for its next page, so the test moves the animations' clock.
	evaluate[any](c, `document.getAnimations().forEach(a => a.currentTime = 13000)`)
	assert.Contains(t, evaluate[string](c, "document.body.innerText"), "Out of date")
	assert.NotContains(t, evaluate[[]string](c, colours), green)
}
