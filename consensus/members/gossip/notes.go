package gossip

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// A peer that does not answer is tried after ever longer pauses.
	firstRetry, slowestRetry = 20 * time.Millisecond, time.Second
	// failuresToForget allows for one conversation that a change of the roster has cut short.
	failuresToForget = 2
)

var errRosterChanged = errors.New("the roster has changed")

var gossipCall = peer.Method[note, note]{Name: "gossip", MaxBytes: 256 << 10}

// note is all that one member has to tell another. Each member dials each other one, and gets a note for every
// note, so it is enough that either of two knows where the other is.
type note struct {
	Known  knowledge
	Report report
}

// nextNote also returns a channel that is closed when there is more to tell.
func (k *Keeper) nextNote() (note, <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	n := note{Known: k.known()}
	if own := k.reports[k.self]; own != nil {
		n.Report = *own
	}
	return n, k.news
}

// hear takes no note once the roster has changed. The peer may have been replaced since the transport vetted it,
// and its announcements would then overtake its successor's; so it must connect again.
func (k *Keeper) hear(from lockstep.MemberID, n note, rosterChanged <-chan struct{}) error {
	select {
	case <-rosterChanged:
		return errRosterChanged
	default:
	}
	if !k.isOurs(n.Known.View) || from == 0 || from == k.self {
		return fmt.Errorf("%w: the note is not from another member of this cluster", wire.ErrMalformed)
	}
	err := wire.CheckView(n.Known.View)
	for _, a := range n.Known.Announcements {
		err = cmp.Or(err, a.Check())
	}
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.reports[from].fresh() {
		k.Wake()
	}
	n.Report.heard, k.reports[from] = time.Now(), &n.Report
	k.learn(from, n.Known)
	return nil
}

// Register has a server answer the other members' notes.
func (k *Keeper) Register(server *peer.Server) {
	gossipCall.Handle(server, func(call context.Context, from ids.Replica, theirs note) (note, error) {
		if err := k.hear(from.Member(), theirs, k.rosterChangedDuring(call)); err != nil {
			return note{}, err
		}
		mine, _ := k.nextNote()
		return mine, nil
	})
}

// rosterChangedDuring returns the same channel for every request of a call. They share its context.
func (k *Keeper) rosterChangedDuring(call context.Context) <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.callRosters[call] == nil {
		k.callRosters[call] = k.config.Roster.Changed()
		context.AfterFunc(call, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			delete(k.callRosters, call)
		})
	}
	return k.callRosters[call]
}

// keepInTouch has pauses of its own, unlike other lasting calls, since news of an address must end them.
func (k *Keeper) keepInTouch(ctx context.Context, dialAt func(string) peer.Dialer, other lockstep.MemberID) {
	for retry, failures := firstRetry, 0; ; retry = min(2*retry, slowestRetry) {
		addresses, news := k.whereToTry(other)
		answers := func(address string) bool { return ctx.Err() == nil && k.converse(ctx, dialAt(address), other, address) }
		if slices.ContainsFunc(addresses, answers) {
			retry, failures, news = firstRetry, 0, nil
		} else {
			failures++
		}
		if failures == failuresToForget {
			// Nobody should be sent to a member that has stopped. One that can still dial this node reports again.
			k.mu.Lock()
			delete(k.reports, other)
			k.mu.Unlock()
		}
		if !pause(ctx, retry-rand.N(retry/2), news) {
			return
		}
	}
}

// whereToTry has the best address first.
func (k *Keeper) whereToTry(other lockstep.MemberID) (addresses []string, news <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, address := range []string{k.config.Roster.Address(other).Peer, k.announced[other].Peer, k.suggested[other].Peer, k.config.Listed[other]} {
		if address != "" && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses, k.news
}

// converse lasts until the peer goes away or the roster changes, and reports whether the peer has answered at all.
func (k *Keeper) converse(ctx context.Context, dial peer.Dialer, other lockstep.MemberID, address string) (answered bool) {
	changed, before := k.config.Roster.Changed(), k.config.Roster.Address(other).Peer
	call, err := gossipCall.Open(ctx, dial, other)
	if err != nil {
		return false
	}
	defer call.Close()
	for {
		mine, news := k.nextNote()
		theirs, err := call.Ask(mine)
		if err != nil || k.hear(other, theirs, changed) != nil {
			return answered
		}
		if !answered && address != before {
			k.reachedAt(other, address)
		}
		answered = true
		select {
		case <-ctx.Done():
			return true
		case <-changed:
			return true
		case <-news:
		case <-time.After(noteInterval):
		}
	}
}

// reachedAt sends Raft the way that has worked, where the usual one has not. From here, a member may be reached
// by another address than its own, as through a tunnel.
func (k *Keeper) reachedAt(other lockstep.MemberID, address string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.config.Roster.SetAddress(other, members.Address{Client: k.place(other).Client, Peer: address})
}
