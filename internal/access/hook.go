package access

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
)

const (
	hookTimeout = 5 * time.Second
	// maxCalls bounds the goroutines that hooks which never return can pile up.
	maxCalls = 4096
	// waitingInterval is well within the silence at which a client tries another node.
	waitingInterval = 500 * time.Millisecond
)

// hook describes one call of an embedder's code.
type hook struct {
	name, refusal string
	secret        auth.Secret
	// recheck takes a network's error for an outage, since a refusal would cut every client at once.
	recheck bool
	waiting func()
}

// call runs a hook on a goroutine of its own, so that it can be given up. A hook that fails to decide
// lets nobody in, but neither does it end a session, whose client tries again.
func (g *Guard) call(ctx context.Context, h hook, do func(context.Context) (auth.Principal, error)) (auth.Principal, *Denial) {
	undecided := func(how, detail string) *Denial {
		return &Denial{Text: "the node's " + h.name + " " + how, Detail: redact(detail, h.secret), Temporary: true}
	}
	limit := int64(maxCalls)
	if h.recheck {
		limit /= 2 // the rest is for new connections
	}
	if g.calls.Add(1) > limit {
		g.calls.Add(-1)
		return auth.Principal{}, undecided(fmt.Sprintf("has %d calls running, which is the limit", limit), "")
	}
	ctx, cancel := context.WithTimeout(ctx, hookTimeout)
	defer cancel()
	var (
		principal auth.Principal
		denial    *Denial
		done      = make(chan struct{})
	)
	go func() {
		defer close(done)
		defer g.calls.Add(-1)
		returned := false
		defer func() {
			if value := recover(); !returned {
				denial = undecided("panicked", fmt.Sprintf("%v\n%s", value, debug.Stack()))
			}
		}()
		switch got, err := do(ctx); {
		case err == nil:
			principal = got
		case errors.Is(err, auth.ErrTryAgain) || ctx.Err() != nil || (h.recheck && errors.As(err, new(net.Error))):
			denial = undecided("cannot decide now", err.Error())
		default:
			denial = &Denial{Text: h.refusal, Detail: redact(err.Error(), h.secret)}
		}
		returned = true
	}()
	ticker := time.NewTicker(waitingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return principal, denial
		case <-ctx.Done():
			return auth.Principal{}, undecided(fmt.Sprintf("did not answer within %v", hookTimeout), "")
		case <-ticker.C:
			h.waiting()
		}
	}
}

// redact takes a token out of an embedder's text, as it is and as %q writes it.
func redact(text string, token auth.Secret) string {
	if token == "" {
		return text
	}
	quoted := strconv.Quote(string(token))
	hidden := fmt.Sprint(token) // a Secret prints as a placeholder
	return strings.NewReplacer(string(token), hidden, quoted[1:len(quoted)-1], hidden).Replace(text)
}
