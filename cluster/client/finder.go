package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// The pause between two rounds of the addresses is a tenth of the time spent so far, within these
// bounds. So an election is noticed within some tens of milliseconds, and a long outage costs little.
const (
	minPause = 5 * time.Millisecond
	maxPause = time.Second
)

// finder looks for the leader.
type finder struct {
	addresses []string
	next      int
	timeout   time.Duration
	// found is whether the cluster has answered before. From then on a node of another cluster is just
	// one that is down, not a mistake in the config.
	found bool
	// once is set for a request that must not be repeated after a leader has taken it.
	once bool
}

func newFinder(c Config) (*finder, error) {
	f := &finder{timeout: cmp.Or(c.ReconnectTimeout, defaultReconnectTimeout)}
	f.learn(c.Addresses)
	return f, c.validate()
}

func (f *finder) learn(addresses []string) {
	for _, address := range addresses {
		if !slices.Contains(f.addresses, address) {
			f.addresses = append(f.addresses, address)
		}
	}
}

// askLeader sends a new request to node after node, until one gives an answer of the wanted kind.
func (f *finder) askLeader(ctx context.Context, request func() []byte, want schema.Body) (*link, wire.Frame, error) {
	start, hint := time.Now(), ""
	for attempt := 1; ; attempt++ {
		address := hint
		if hint = ""; address == "" {
			address = f.addresses[f.next%len(f.addresses)]
			f.next++
		}
		l, answer, err := ask(ctx, address, request())
		switch {
		case err == nil && answer.Kind == want:
			f.found = true
			f.next = slices.Index(f.addresses, address) + 1 // if this one fails, it is tried last
			return l, answer, nil
		case err == nil:
			_ = l.conn.Close()
			if err = answer.Unexpected(); answer.Kind == schema.BodyRedirect {
				hint, err = answer.Redirect(), fmt.Errorf("%s is not the leader", address)
			}
		case f.final(err), f.once && errors.Is(err, errUnanswered):
			return nil, wire.Frame{}, err
		}
		waited, pause := time.Since(start), time.Duration(0)
		if waited >= f.timeout {
			return nil, wire.Frame{}, fmt.Errorf("%w: no leader within %v; the last attempt: %s", ErrUnavailable, f.timeout, err.Error())
		}
		if attempt%(len(f.addresses)+1) == 0 {
			pause = min(max(waited/10, minPause), maxPause)
			pause -= rand.N(pause / 2)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil, wire.Frame{}, fmt.Errorf("%w while looking for the leader; the last attempt: %s", context.Cause(ctx), err.Error())
		}
	}
}

func (f *finder) final(err error) bool {
	stranger := refusedWith(err, schema.RefusalWrongCluster) || refusedWith(err, schema.RefusalUnsupportedVersion)
	return errors.Is(err, ErrRefused) && !refusedWith(err, schema.RefusalStaleConnection) && (!stranger || !f.found)
}
