package access

import (
	"context"
	"crypto/sha256"
	"net"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/dial"
)

// The hooks are asked again in rounds, with a pause between two. A round asks each distinct question once.
const (
	roundPause = 2 * time.Second
	// callPause allows 500 calls a second, and maxRechecks may run at once.
	callPause   = 2 * time.Millisecond
	maxRechecks = 64
)

// question is what connections have in common if one call of a hook answers for all of them. It is for the
// authenticator if the request has no action.
type question struct {
	request            auth.Request
	certificate, token [sha256.Size]byte
	host               string
	// known differs between a token's connections if it has gained rights meanwhile.
	known auth.Principal
}

// askHooks cuts the connections that a hook now refuses, until the context ends. One that cannot decide cuts nobody.
func (r *Register) askHooks(ctx context.Context) {
	var (
		calls    sync.WaitGroup
		running  sync.Map // the questions that have yet to be answered, which a round skips and does not wait for
		warnings accept.ThrottledLog
	)
	defer calls.Wait()
	slots := make(chan struct{}, maxRechecks)
	for dial.Pause(ctx, roundPause) {
		for q, permits := range r.questions() {
			if _, asked := running.LoadOrStore(q, nil); asked {
				continue
			}
			if !dial.Pause(ctx, callPause) {
				return
			}
			slots <- struct{}{} // every call ends with the context
			calls.Go(func() {
				defer func() { <-slots }()
				defer running.Delete(q)
				if undecided := r.ask(ctx, q, permits); undecided != nil && ctx.Err() == nil {
					warnings.Log(r.logger, "a hook cannot say whether open connections are still allowed, so they stay",
						"reason", undecided.Text, "detail", undecided.Detail)
				}
			})
		}
	}
}

func (r *Register) questions() map[question][]*Permit {
	c, all := r.guard.config, map[question][]*Permit{}
	for _, p := range r.permits() {
		if c.Authenticator != nil && !p.member {
			q := question{token: p.tokenHash, known: p.conn.Credentials.Known}
			q.host, _, _ = net.SplitHostPort(p.conn.Credentials.From.String()) // an address of another form leaves it empty
			if certificate := p.conn.Credentials.Certificate; certificate != nil {
				q.certificate = sha256.Sum256(certificate.Raw)
			}
			all[q] = append(all[q], p)
		}
		if c.Authorizer != nil {
			p.mu.Lock()
			for request := range p.held {
				q := question{request: request}
				all[q] = append(all[q], p)
			}
			p.mu.Unlock()
		}
	}
	return all
}

// ask puts one question, and cuts the connections that the answer is against. It returns the lack of an answer.
//
// The hook is given the built-in verdict from when the connection was allowed. If that is worse now, the sweep cuts it.
func (r *Register) ask(ctx context.Context, q question, permits []*Permit) (undecided *Denial) {
	var (
		who    auth.Principal
		denial *Denial
	)
	authenticates := q.request.Action == ""
	if authenticates {
		c := permits[0].conn.Credentials
		c.Recheck = true
		who, denial = r.guard.askAuthenticator(ctx, c, func() {})
	} else {
		q.request.Recheck = true
		denial = r.guard.askAuthorizer(ctx, q.request, func() {})
	}
	if denial != nil && denial.Temporary {
		return denial
	}
	cuts := cutLog{}
	for _, p := range permits {
		against := denial
		if against == nil && authenticates {
			against = refuseChange(p.who, who)
		}
		if against != nil {
			r.cut(p, against, cuts)
		}
	}
	cuts.write(r.logger)
	return nil
}
