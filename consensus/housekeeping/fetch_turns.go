package housekeeping

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"os"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
)

const (
	// fetchPatience is how long a member may send no byte before the next is asked.
	fetchPatience = 2 * time.Second
	// rateInterval is how often a member's rate is judged.
	rateInterval = 2 * time.Second
	// ampleRate, in bytes a second, is too good to leave for the chance of a better one.
	ampleRate = 8 << 20
	// firstTurnLength is how long a slower member is kept before the others are tried again, since they may have recovered.
	firstTurnLength = 30 * time.Second
)

var (
	errOutpaced = errors.New("another member may be faster")
	errTurnOver = errors.New("it is another member's turn")
)

// fetchTurns decides which member a Fetcher asks, and for how long. It belongs to the Fetcher's goroutine.
//
// A turn may end within an answer, which is then lost. Yet slow links get through: a member is outpaced only by one that is
// untried or was twice as fast, which cannot go on for ever, and turns grow until they are long enough to store something.
type fetchTurns struct {
	// stalls counts each member's calls that have timed out since it last finished one.
	stalls map[lockstep.MemberID]int
	// rates has the last rate of each member that has been tried, in bytes a second.
	rates  map[lockstep.MemberID]float64
	length time.Duration
}

func newFetchTurns() fetchTurns {
	return fetchTurns{stalls: map[lockstep.MemberID]int{}, rates: map[lockstep.MemberID]float64{}, length: firstTurnLength}
}

// forgetRates is for when nothing is missing, since the next hole may come much later.
func (t *fetchTurns) forgetRates() {
	clear(t.rates)
	t.length = firstTurnLength
}

// rate assumes the best of a member that is untried.
func (t *fetchTurns) rate(member lockstep.MemberID) float64 {
	if rate, tried := t.rates[member]; tried {
		return rate
	}
	return math.Inf(1)
}

// sort puts the most promising member first.
func (t *fetchTurns) sort(members []lockstep.MemberID) {
	slices.SortStableFunc(members, func(a, b lockstep.MemberID) int {
		return cmp.Or(cmp.Compare(t.rate(b), t.rate(a)), cmp.Compare(t.stalls[a], t.stalls[b]))
	})
}

// begin gives a member more patience after each stall, since its link may only be very bad.
func (t *fetchTurns) begin(member lockstep.MemberID, all []lockstep.MemberID, dial peer.Dialer) *fetchTurn {
	return &fetchTurn{turns: t, member: member, all: all, dial: dial, patience: min(time.Duration(1+t.stalls[member])*fetchPatience, peer.IdleTimeout)}
}

// fetchTurn is one call to a member, and its connection. A read fails once the turn is over.
type fetchTurn struct {
	net.Conn
	turns  *fetchTurns
	member lockstep.MemberID
	all    []lockstep.MemberID
	dial   peer.Dialer
	// patience bounds the wait for each byte, and not for a whole answer.
	patience time.Duration
	// whole is of the call, and recent is since its rate was last judged.
	whole, recent intake
	over          error
}

// intake counts only the time spent in reads, so that no member is blamed for this one's disk.
type intake struct {
	bytes  int
	waited time.Duration
}

func (i *intake) add(bytes int, waited time.Duration) {
	i.bytes, i.waited = i.bytes+bytes, i.waited+waited
}

func (i *intake) rate() float64 { return float64(i.bytes) / max(i.waited, time.Millisecond).Seconds() }

func (t *fetchTurn) connect(ctx context.Context, to lockstep.MemberID) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, t.patience)
	defer cancel()
	conn, err := t.dial(ctx, to)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	t.Conn = conn
	return t, nil
}

func (t *fetchTurn) Read(p []byte) (int, error) {
	if t.over == nil && t.recent.waited >= rateInterval {
		t.over = t.judge()
	}
	begun := time.Now()
	if err := cmp.Or(t.over, t.SetReadDeadline(begun.Add(t.patience))); err != nil {
		return 0, err
	}
	n, err := t.Conn.Read(p)
	waited := time.Since(begun)
	t.whole.add(n, waited)
	t.recent.add(n, waited)
	return n, err
}

// judge notes the member's recent rate, and returns why it is to be left, if it is.
func (t *fetchTurn) judge() error {
	rate := t.recent.rate()
	t.turns.rates[t.member], t.recent = rate, intake{}
	switch {
	case rate >= ampleRate || len(t.all) == 1:
		return nil
	case slices.ContainsFunc(t.all, func(other lockstep.MemberID) bool { return t.turns.rate(other) > 2*rate }):
		return errOutpaced
	case t.whole.waited >= t.turns.length:
		return errTurnOver
	}
	return nil
}

// end takes the call's outcome, and whether it has stored any events.
func (t *fetchTurn) end(err error, stored bool) {
	turns := t.turns
	if err == nil {
		delete(turns.stalls, t.member)
	}
	switch {
	case errors.Is(t.over, errTurnOver) && !stored:
		turns.length *= 2
	case t.over != nil: // judge has noted its rate
	case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded):
		turns.stalls[t.member]++
		turns.rates[t.member] = 0
	case stored:
		turns.rates[t.member] = t.whole.rate()
	default:
		turns.rates[t.member] = 0
	}
}
