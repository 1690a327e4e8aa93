package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/lookup"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// While a member is out of touch, the seeds are asked after ever longer pauses.
const minSeedPause, maxSeedPause = 250 * time.Millisecond, 5 * time.Second

// Seeds are the client addresses at which a node asks for its own cluster.
type Seeds struct {
	Client Client
	Source *lookup.Watcher
	// Elsewhere has those of the cluster's other sites.
	Elsewhere []string
	// Own is never asked. A node that has yet to join does not answer.
	Own string
}

// Locate asks every seed once, and returns the answers, the best first. All are of one cluster and incarnation,
// even if the node has yet to know which is its own. The error is about the seeds that gave none, and is never nil
// if all failed.
func (s Seeds) Locate(ctx context.Context) ([]wire.PeerLocation, error) {
	select {
	case <-s.Source.Looked():
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	addresses := slices.Concat(s.Source.Addresses(), s.Elsewhere)
	slices.Sort(addresses)
	addresses = slices.DeleteFunc(slices.Compact(addresses), func(address string) bool { return address == s.Own })
	if len(addresses) == 0 {
		return nil, cmp.Or(s.Source.Err(), errors.New("there is no seed other than the node itself"))
	}
	answers, errs := make([]wire.PeerLocation, len(addresses)), make([]error, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() { answers[i], errs[i] = s.ask(ctx, address) })
	}
	asking.Wait()
	answers = slices.DeleteFunc(answers, func(a wire.PeerLocation) bool { return a.Member == 0 })
	if len(answers) == 0 {
		return nil, errors.Join(errs...)
	}
	// Incarnations have no order, but members that are left over from an old one are seldom enough to have a leader.
	slices.SortStableFunc(answers, func(a, b wire.PeerLocation) int {
		return cmp.Or(cmp.Compare(min(b.Leader, 1), min(a.Leader, 1)), cmp.Compare(b.View.Version, a.View.Version))
	})
	best := answers[0].View
	for _, a := range answers {
		if a.View.Cluster != best.Cluster {
			return nil, fmt.Errorf("%w: the seeds belong to the clusters %q and %q; name the right one in the config", ErrRefused, best.Cluster, a.View.Cluster)
		}
	}
	return slices.DeleteFunc(answers, func(a wire.PeerLocation) bool { return a.View.Incarnation != best.Incarnation }), errors.Join(errs...)
}

func (s Seeds) ask(ctx context.Context, address string) (answer wire.PeerLocation, _ error) {
	if err := s.Client.ask(ctx, address, wire.KindPeer, nil, &answer); err != nil {
		return wire.PeerLocation{}, err
	}
	err := s.Client.checkView(answer.View)
	if answer.Member == 0 || len(answer.Peers) > wire.MaxViewMembers || len(answer.Founders) > wire.MaxViewMembers {
		err = fmt.Errorf("%w: the answer names no member, or too many", wire.ErrMalformed)
	}
	for _, peer := range answer.Peers {
		err = cmp.Or(err, peer.Check())
	}
	if err != nil {
		return wire.PeerLocation{}, fmt.Errorf("%s: %w", address, err)
	}
	return answer, nil
}

// askSeeds finds the members that could not announce themselves, since they did not know where this one is either.
// What a seed says is only tried: it reaches the view once the member itself has said it, on the peer port.
func (l *Locator) askSeeds(ctx context.Context) {
	seeds, keeper := l.config.Seeds, l.config.Gossip
	for pause := minSeedPause; ; {
		changed := seeds.Source.Changed()
		if keeper.InTouch() {
			pause = minSeedPause
		} else {
			seeds.Source.Refresh()
			answers, err := seeds.Locate(ctx)
			if errors.Is(err, ErrRefused) {
				l.warnings.Log(l.config.Logger, "cannot use a seed", "error", err.Error())
			}
			for _, answer := range answers {
				keeper.Suggest(answer.Member, answer.Peers)
			}
			pause = min(pause*3/2, maxSeedPause)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
			pause = minSeedPause
		case <-time.After(pause):
		}
	}
}
