package gossip

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	maxNoteBytes = 256 << 10
	// A peer that does not answer is tried after ever longer pauses.
	firstRetry, slowestRetry = 20 * time.Millisecond, time.Second
)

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

func (k *Keeper) hear(frames *wire.Reader) error {
	frame, err := frames.Next(maxNoteBytes)
	if err != nil {
		return err
	} else if frame.Kind != schema.BodyAdmin {
		return frame.Unexpected()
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
	for frames := wire.NewReader(peer); err == nil; {
		if err = k.hear(frames); err == nil {
			_, err = k.tell(peer)
		}
	}
	return err
}

func (k *Keeper) keepInTouch(ctx context.Context, node Node, peer ids.Member) {
	for retry := firstRetry; ; retry = min(2*retry, slowestRetry) {
		addresses, news := k.whereToTry(peer)
		if slices.ContainsFunc(addresses, func(address string) bool { return k.converse(ctx, node, peer, address) }) {
			retry, news = firstRetry, nil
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

// converse lasts until the peer goes away or moves, and reports whether it has answered at all.
func (k *Keeper) converse(ctx context.Context, node Node, peer ids.Member, address string) (answered bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	detour := address != k.config.Roster.Address(peer).Peer
	_ = node.ExchangeAt(ctx, peer, address, func(conn io.ReadWriter) error {
		for frames := wire.NewReader(conn); ; answered = true {
			news, err := k.tell(conn)
			if err == nil {
				err = k.hear(frames)
			}
			if err != nil {
				return err
			}
			if !answered {
				k.reachedAt(peer, address, detour)
			}
			if !pause(ctx, noteInterval, news) || k.config.Roster.Address(peer).Peer != address {
				answered = true
				return nil
			}
		}
	})
	if answered {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.reports, peer) // so that nobody is sent to a member that has stopped
	}
	return answered
}

// reachedAt sends Raft the way that has worked, where the usual one has not. From here, a member may be reached
// by another address than its own, as through a tunnel.
func (k *Keeper) reachedAt(peer ids.Member, address string, detour bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if route := k.config.Roster.Address(peer); detour {
		route.Peer = address
		k.config.Roster.SetAddress(peer, route)
	}
}
