package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// The pause between two rounds of the addresses is a tenth of the time spent so far, within these
// bounds. So an election is noticed within some tens of milliseconds, and a long outage costs little.
const (
	minPause = 5 * time.Millisecond
	maxPause = time.Second
	// minBusyPause follows a node's first refusal for lack of room, and doubles with each one after it.
	minBusyPause = 50 * time.Millisecond
	// busyAttempts at most go to a busy leader before the other nodes are asked whether it still leads.
	busyAttempts = 8
)

// finder looks for the leader. Whoever makes one closes its dialer.
type finder struct {
	dialer *dialer
	// last is where the leader was found. If that connection fails, it is tried last.
	last    string
	timeout time.Duration
	// found is whether the cluster has answered before. From then on a node of another cluster is just
	// one that is down, not a mistake in the config.
	found bool
	// once is set for a request that must not be repeated after a leader has taken it.
	once bool
	// hint is where the next search starts, if it is set.
	hint string
}

func newFinder(c Config) (*finder, error) {
	d, err := newDialer(c)
	if err != nil {
		return nil, err
	}
	return &finder{dialer: d, timeout: cmp.Or(c.ReconnectTimeout, defaultReconnectTimeout)}, nil
}

// askLeader sends a new request to node after node, until one gives an answer of the wanted kind.
func (f *finder) askLeader(ctx context.Context, request func() []byte, want schema.Body) (*link, wire.Frame, error) {
	start, hint, busyPause := time.Now(), f.hint, minBusyPause
	f.hint = ""
	var faults securityFaults
	var order []string // what is left of this round
	for attempt, sincePause, roundSize := 1, 1, 1; ; attempt, sincePause = attempt+1, sincePause+1 {
		address, hinted := hint, hint != ""
		if hint = ""; !hinted {
			if len(order) == 0 {
				order = moveLast(f.dialer.addresses(ctx, f.found), f.last)
				roundSize = len(order)
			}
			if len(order) > 0 {
				address, order = order[0], order[1:]
			}
		}
		l, answer, err := f.ask(ctx, address, request(), want, f.timeout-time.Since(start))
		if !hinted && !f.found {
			err = f.dialer.excuse(ctx, address, err)
		}
		switch {
		case err == nil && answer.Kind == want:
			f.found, f.last = true, address
			return l, answer, nil
		case err == nil:
			_ = l.conn.Close()
			faults.admitted = true
			if err = answer.Unexpected(); answer.Kind == schema.BodyRedirect {
				hint, err = answer.Redirect(), fmt.Errorf("%s is not the leader", address)
			}
		// A source may be a little out of date, so one stranger in it is not yet a mistake.
		case isSecurityFault(err), isStranger(err) && !f.found && !slices.Contains(f.dialer.listed, address):
			if f.givesUp(&faults, address, hinted, err) {
				return nil, wire.Frame{}, err
			}
		case f.final(err), f.once && errors.Is(err, errUnanswered):
			return nil, wire.Frame{}, err
		}
		waited, pause := time.Since(start), time.Duration(0)
		if waited >= f.timeout {
			return nil, wire.Frame{}, fmt.Errorf("%w: no leader within %v; the last attempt: %s", ErrUnavailable, f.timeout, err.Error())
		}
		if refusedWith(err, schema.RefusalBusy) {
			pause, busyPause = dial.Jitter(busyPause), min(2*busyPause, maxPause)
			if hinted && attempt%busyAttempts != 0 {
				hint = address // to ask the way again would only add to the crowd
			}
		} else if sincePause > roundSize {
			pause, sincePause = dial.Jitter(min(max(waited/10, minPause), maxPause)), 0
			f.dialer.book.source.Refresh()
		}
		if dial.Pause(ctx, pause); ctx.Err() != nil {
			return nil, wire.Frame{}, fmt.Errorf("%w while looking for the leader; the last attempt: %s", context.Cause(ctx), err.Error())
		}
	}
}

// ask waits for an operator's action as long as the leader works on it, and for a session only as long as is left.
func (f *finder) ask(ctx context.Context, address string, request []byte, want schema.Body, left time.Duration) (*link, wire.Frame, error) {
	if address == "" {
		return nil, wire.Frame{}, f.dialer.noAddress()
	}
	if want == schema.BodyConnected {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(left, firstSilence))
		defer cancel()
	}
	return f.dialer.ask(ctx, address, request)
}

func (f *finder) final(err error) bool {
	passing := refusedWith(err, schema.RefusalStaleConnection) || refusedWith(err, schema.RefusalBusy) ||
		refusedWith(err, schema.RefusalEarlierIncarnation) // a member that is left over from before a restore
	return errors.Is(err, ErrRefused) && !passing && (!isStranger(err) || !f.found)
}

// securityFaults is what one search has met.
type securityFaults struct {
	addresses []string
	// admitted is whether any node has taken the client for what it is.
	admitted bool
}

// givesUp ends a first search as soon as it is plain that waiting will not help: the fault is with the
// leader, or with every node that is up. A later search has a session to lose, and the files may be in the
// middle of a rotation, so it goes on and says why.
func (f *finder) givesUp(faults *securityFaults, address string, isLeader bool, err error) bool {
	again := slices.Contains(faults.addresses, address)
	if !again {
		faults.addresses = append(faults.addresses, address)
		if f.found {
			f.dialer.logger.Warn("cannot reconnect to a node, and will keep trying", "address", address, "error", err)
		}
	}
	return !f.found && (isLeader || (again && !faults.admitted))
}
