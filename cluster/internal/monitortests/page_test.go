package monitortests

import (
	"html"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func (r *rig) awaitPage(id cluster.MemberID, texts ...string) {
	r.T.Helper()
	r.Await("the page shows "+strings.Join(texts, ", "), func() bool {
		page := r.get(id, "?paused").body
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(page, text) })
	})
}

func TestThePageShowsTheMembersAndWhatHappens(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.Init, 3).start()
	r.awaitPage(1, ">leader<", ">follower<", `href="`+r.page(2)+`"`, `href="`+r.page(3)+`"`, "was elected leader", "all 3 voters are well")
	r.awaitPage(1, "the node is ready")
	_, err := client.Snapshot(r.Ctx, r.Clients)
	require.NoError(t, err)
	r.awaitPage(1, "stored a snapshot")
	r.awaitPage(1, r.Nodes[1].Status().ImageDigest)
	require.NoError(t, r.Nodes[3].Close())
	r.awaitPage(1, "no answer", "Taking messages, but with no voter to spare: member 3 does not answer.", `href="`+r.page(3)+`"`)
}

func TestOnlyAdminsSeeTheNamesOfSessions(t *testing.T) {
	t.Parallel()
	r := newRig(t, cluster.InitTLS, 1).start()
	ordinary, err := client.LoadConfig(r.Layout.Client)
	require.NoError(t, err)
	gateway := r.Clients
	gateway.Session.Name = "gateway-7"
	r.Dial(gateway).Detach()
	r.Dial(gateway) // the takeover is on the timeline
	page := r.ask(r.holding(r.Clients.TLS), r.request(1, "")).body
	assert.Contains(t, page, ">gateway-7 <small>")
	assert.Contains(t, page, "A session was taken over")
	page = r.ask(r.holding(ordinary.TLS), r.request(1, "?paused")).body
	assert.Contains(t, page, "1 connected")
	assert.NotContains(t, page, "gateway-7")
}

func TestUsersTextStaysTextOnThePage(t *testing.T) {
	t.Parallel()
	r := named(t, hostile)
	r.complain(1, hostile)
	a := r.get(1, "")
	for _, markup := range []string{"<script>document", "<img", "\x1b", "\u202e"} {
		assert.NotContains(t, a.body, markup)
	}
	assert.Contains(t, html.UnescapeString(a.body), `<b id="cluster"><script>document.title="x"</script><img src=x onerror=alert(1)>\x1b[2J\u202e</b>`)
	assert.Regexp(t, `^default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; style-src 'sha256-[^']+'; script-src 'sha256-[^']+'; connect-src 'self'$`, a.header.Get("Content-Security-Policy"))
	assert.Contains(t, r.scrape(1), "lockstep_term")
}
