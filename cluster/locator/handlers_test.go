package locator_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/locator"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func public(serve func() (any, error)) locator.Handler {
	return locator.Handler{Public: true, Serve: func(context.Context, locator.Request) (any, error) { return serve() }}
}

type unencodable struct{}

func (unencodable) MarshalJSON() ([]byte, error) { panic("in the answer") }

type forbidKind string

func (kind forbidKind) Authorize(_ context.Context, r cluster.Request) error {
	if r.Kind == string(kind) {
		return errors.New("no")
	}
	return nil
}

func TestAnEmbeddersHandlerIsAskedAndAuthorisedLikeTheOthers(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		greet := func(_ context.Context, r locator.Request) (any, error) {
			var word string
			err := r.Decode(&word)
			return fmt.Sprint(word, " ", r.Principal.Name, r.Member, " ", r.View.Cluster), err
		}
		// One of two is no quorum.
		r := newRig(t, 2, true)
		r.Configs[1].Authorizer = forbidKind("hooked")
		r.Configs[1].Handlers = map[string]locator.Handler{"open": {Serve: greet, Public: true}, "closed": {Serve: greet}, "hooked": {Serve: greet, Public: true}}
		r.Start(1)
		user, admin, member, nobody, outsider := r.as(pki.Client, 1), r.as(pki.Admin, 1), r.as(pki.Client, 1), r.as(pki.Client, 1), r.as(pki.Client, 1)
		member.TLS, nobody.TLS = r.Configs[2].TLS, cluster.TLS{CAFile: user.TLS.CAFile}
		outsider.TLS = r.another("equities", true).Configs[1].TLS
		outsider.TLS.CAFile = user.TLS.CAFile
		ask := func(config client.Config, kind string) string {
			var answer any
			err := client.Ask(r.Ctx, config, kind, map[bool]any{true: "hello"}[kind != wire.KindServer], &answer)
			if errors.Is(err, client.ErrDenied) {
				return "denied"
			}
			require.NoError(t, err, kind)
			return fmt.Sprint(answer)
		}
		assert.Equal(t, "hello client0 equities", ask(user, "open"))
		assert.Equal(t, "hello admin0 equities", ask(admin, "closed"))
		assert.Equal(t, "hello 2 equities", ask(member, "closed"))
		assert.Contains(t, ask(member, wire.KindPeer), r.Configs[1].PeerAddress)
		assert.NotContains(t, ask(user, wire.KindServer), r.Configs[1].PeerAddress)
		for _, kind := range []string{"closed", "hooked", wire.KindPeer} {
			assert.Equal(t, "denied", ask(user, kind), kind)
		}
		for _, kind := range []string{"open", wire.KindServer, wire.KindPeer, wire.KindSite} {
			assert.Equal(t, "denied", ask(nobody, kind), kind)
			assert.Equal(t, "denied", ask(outsider, kind), kind)
		}
		_, err := client.Snapshot(r.Ctx, member)
		assert.ErrorContains(t, err, "is a member's, and no client's")

		// A node that is down is passed over.
		user.Addresses = []string{r.address(2), r.address(1)}
		assert.Equal(t, "hello client0 equities", ask(user, "open"))
		user.Addresses = user.Addresses[:1]
		assert.ErrorIs(t, client.Ask(r.Ctx, user, "open", nil, nil), client.ErrUnavailable)
	})
}

func TestAHandlerThatFailsPanicsOrHangsHurtsOnlyItsOwnRequests(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var hung atomic.Int64
		release := make(chan struct{})
		defer close(release)
		r := newRig(t, 1, false)
		r.Configs[1].Handlers = map[string]locator.Handler{
			"fails":   public(func() (any, error) { return nil, errors.New("no\x1b[2Jluck") }),
			"panics":  public(func() (any, error) { panic("a secret") }),
			"exits":   public(func() (any, error) { runtime.Goexit(); return nil, nil }),
			"garbles": public(func() (any, error) { return unencodable{}, nil }),
			"rambles": public(func() (any, error) { return strings.Repeat("a", wire.MaxLocatorAnswer), nil }),
			"hangs":   public(func() (any, error) { hung.Add(1); <-release; return nil, nil }),
		}
		r.Start(1)
		config := r.as(pki.Client, 1)
		for kind, want := range map[string]string{
			"fails": `no\x1b[2Jluck`, "panics": "panicked", "exits": "panicked", "garbles": "panicked", "rambles": "may have 1048576", "other": "no handler",
		} {
			err := client.Ask(r.Ctx, config, kind, nil, nil)
			require.ErrorContains(t, err, want)
			assert.NotErrorIs(t, err, client.ErrUnavailable)
			assert.NotContains(t, err.Error(), "a secret")
		}
		r.awaitLog("a locator's handler panicked")
		assert.ErrorContains(t, client.Ask(r.Ctx, config, "fails", strings.Repeat("a", 4000), nil), "may have 3072")
		assert.ErrorContains(t, client.Ask(r.Ctx, config, wire.KindServer, "text", nil), "the request's body")

		var asking sync.WaitGroup
		for range 256 {
			asking.Go(func() {
				assert.ErrorContains(t, client.Ask(r.Ctx, config, "hangs", nil, nil), "did not answer within 5s")
			})
		}
		asking.Wait()
		require.EqualValues(t, 256, hung.Load())
		assert.ErrorContains(t, client.Ask(r.Ctx, config, "hangs", nil, nil), "has 256 calls running")
		assert.Equal(t, []string{r.address(1)}, r.locate(1, wire.ServerRequest{}).Locators)
		r.call(r.Dial(config))
		r.Stop(1)
	})
}

func TestAHandlerNeedsAFreeNameAndAFunction(t *testing.T) {
	t.Parallel()
	good := public(func() (any, error) { return nil, nil })
	for want, handlers := range map[string]map[string]locator.Handler{
		"already": {wire.KindServer: good}, "is not a name": {"two words": good}, "has no Serve": {"empty": {}},
	} {
		assert.ErrorContains(t, startBriefly(t, cluster.Config{Dir: t.TempDir(), Handlers: handlers}), want)
	}
}
