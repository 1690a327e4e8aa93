package gossip

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/roster"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	maxNoteBytes = 256 << 10
	// A peer that does not answer is tried after ever longer pauses.
	firstRetry, slowestRetry = 20 * time.Millisecond, time.Second
	// failuresToForget allows for one conversation that a change of the roster has cut short.
	failuresToForget = 2
)

var errRosterChanged = errors.New("the roster has changed")

// note is all that one member has to tell another. Each member dials each other one, and gets a note for every
// note, so it is enough that either of two knows where the other is.
type note struct {
	From ids.Member `json:"from"`
	knowledge
	Report report `json:"report"`
}

// tell returns a channel that is closed when there is more to tell.
func (k *Keeper) tell(peer io.Writer) (<-chan struct{}, error) {
	k.mu.Lock()
	n, news := note{From: k.self, knowledge: k.known()}, k.news
	if own := k.reports[k.self]; own != nil {
		n.Report = *own
	}
	k.mu.Unlock()
	body, err := json.Marshal(n)
	if err == nil {
		_, err = peer.Write(new(wire.Encoder).Admin(body))
	}
	return news, err
}

// hear takes no note once the roster has changed. The peer may have been replaced since the transport vetted it,
// and would then outbid its successor; so it must pass again.
func (k *Keeper) hear(frames *wire.Reader, rosterChanged <-chan struct{}) error {
	frame, err := frames.Next(maxNoteBytes)
	if err != nil {
		return err
	} else if frame.Kind != schema.BodyAdmin {
		return frame.Unexpected()
	}
	select {
	case <-rosterChanged:
		return errRosterChanged
	default:
	}
	var n note
	if err := json.Unmarshal(frame.Admin(), &n); err != nil {
		return fmt.Errorf("%w: %w", wire.ErrMalformed, err)
	}
	if !k.isOurs(n.View) || n.From == 0 || n.From == k.self {
		return fmt.Errorf("%w: the note is not from another member of this incarnation", wire.ErrMalformed)
	}
	err = n.View.Check()
	for _, a := range n.Announcements {
		err = cmp.Or(err, a.Check())
	}
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.reports[n.From].fresh() {
		k.Wake()
	}
	n.Report.heard, k.reports[n.From] = time.Now(), &n.Report
	k.learn(n.From, n.knowledge)
	return nil
}

// Answer serves a peer's conversation, until that breaks.
func (k *Keeper) Answer(peer io.ReadWriter) (err error) {
	for frames, changed := wire.NewReader(peer), k.config.Roster.Changed(); err == nil; {
		if err = k.hear(frames, changed); err == nil {
			_, err = k.tell(peer)
		}
	}
	return err
}

func (k *Keeper) keepInTouch(ctx context.Context, node Node, peer ids.Member) {
	for retry, failures := firstRetry, 0; ; retry = min(2*retry, slowestRetry) {
		addresses, news := k.whereToTry(peer)
		if slices.ContainsFunc(addresses, func(address string) bool { return ctx.Err() == nil && k.converse(ctx, node, peer, address) }) {
			retry, failures, news = firstRetry, 0, nil
		} else if failures++; failures == failuresToForget {
			// Nobody should be sent to a member that has stopped. One that can still dial this node reports again.
			k.mu.Lock()
			delete(k.reports, peer)
			k.mu.Unlock()
		}
		if !pause(ctx, retry-rand.N(retry/2), news) {
			return
		}
	}
}

// whereToTry has the best address first.
func (k *Keeper) whereToTry(peer ids.Member) (addresses []string, news <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, address := range []string{k.config.Roster.Address(peer).Peer, k.announced[peer].Peer, k.suggested[peer].Peer, k.config.Listed[peer]} {
		if address != "" && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses, k.news
}

// converse lasts until the peer goes away or the roster changes, and reports whether the peer has answered at all.
func (k *Keeper) converse(ctx context.Context, node Node, peer ids.Member, address string) (answered bool) {
	changed, before := k.config.Roster.Changed(), k.config.Roster.Address(peer).Peer
	_ = node.ExchangeAt(ctx, peer, address, func(conn io.ReadWriter) error {
		for frames := wire.NewReader(conn); ; {
			news, err := k.tell(conn)
			if err == nil {
				err = k.hear(frames, changed)
			}
			if err != nil {
				return err
			}
			if !answered && address != before {
				k.reachedAt(peer, address)
			}
			answered = true
			select {
			case <-ctx.Done():
				return nil
			case <-changed:
				return nil
			case <-news:
			case <-time.After(noteInterval):
			}
		}
	})
	return answered
}

// reachedAt sends Raft the way that has worked, where the usual one has not. From here, a member may be reached
// by another address than its own, as through a tunnel.
func (k *Keeper) reachedAt(peer ids.Member, address string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.config.Roster.SetAddress(peer, roster.Address{Client: k.place(peer).Client, Peer: address})
}
