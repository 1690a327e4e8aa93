package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
)

// The pause between two rounds is a tenth of the time spent so far, within these bounds. So an election is noticed
// within some tens of milliseconds, and a long outage costs little. A round that has waited for silent nodes counts
// towards its pause.
const (
	minLeaderPause = 5 * time.Millisecond
	// MinPause is the least pause when any node would do. It also follows the first Busy, and doubles with each after it.
	MinPause     = 50 * time.Millisecond
	maxPause     = 500 * time.Millisecond
	maxBusyPause = time.Second
	// busyAttempts at most go to a busy leader before the other nodes are asked whether it still leads.
	busyAttempts = 8
)

// Search looks for a node that serves a request. It goes in rounds, each of which tries every address once.
//
// These failures end it:
//   - a Final error, or one that Try has wrapped with Stop;
//   - a Rejected error, if the search is for the leader;
//   - a Mismatch, if the cluster has never answered, once it is plain that waiting will not help: the fault is with
//     the node that another has named as the leader, or a whole round has found no node that admits the client.
//     A search for the leader waits for a second such round, since a source may be a little out of date.
//     Later there may be a session to lose, and certificates may be in the middle of a rotation, so the search
//     logs a warning and goes on.
//
// Round needs only Addresses and Try. Run also needs Goal, Timeout, Source and Logger.
type Search struct {
	// Addresses returns the candidates, the best first. It is called before each try, so that a round includes what
	// it learns on its way. Empty strings and repeats are skipped.
	Addresses func(context.Context) []string
	// Try returns nil if the node has served, which ends the search.
	Try func(ctx context.Context, address string) error
	// ForLeader is set if only the leader will do. Try then returns a *Redirect for any other node.
	ForLeader bool
	// Leader, if set, is tried first, as though a node had redirected there.
	Leader string
	// Found reports whether the cluster has ever answered this client. Nil means that it has not.
	Found func() bool

	// Goal names what is looked for in errors, as in "found no leader".
	Goal string
	// Timeout is checked after each round, and in a search for the leader after each try.
	Timeout time.Duration
	// Source is where the seeds come from. It is asked to look again after each round.
	Source Source
	Logger *slog.Logger
	// BeforeRound, if set, returns failures that count as the round's tries of those addresses, or an error that ends the search.
	BeforeRound func(context.Context) ([]Failure, error)
	// AfterRound, if set, sees the failures of a whole round. An error ends the search.
	AfterRound func([]Failure) error
}

// Source is the part of a lookup.Watcher that a Search uses.
type Source interface {
	Refresh()
	Err() error
}

// NoAddress is the error of one who has nowhere to ask.
func NoAddress(source Source) error {
	if err := source.Err(); err != nil {
		return fmt.Errorf("no address is known: %w", err)
	}
	return errors.New("no address is known, since the lookup has yet to answer")
}

// Failure is why one address did not serve.
type Failure struct {
	Address string
	Err     error
}

// Join returns the errors of the failures as one, or nil if there is none.
func Join(failures []Failure) error {
	errs := make([]error, len(failures))
	for i, f := range failures {
		errs[i] = f.Err
	}
	return errors.Join(errs...)
}

// Redirect is the error of a node that has admitted the client, and does not lead.
type Redirect struct {
	From string
	// To is empty if the node knows of no leader.
	To string
}

func (r *Redirect) Error() string { return r.From + " is not the leader" }

type stopError struct{ error }

// Stop has an error from Try end the search, whatever its class. The search returns err itself. Stop(nil) is nil.
func Stop(err error) error {
	if err == nil {
		return nil
	}
	return stopError{err}
}

// searchState is what a search keeps from one round to the next.
type searchState struct {
	Search
	start     time.Time
	busyPause time.Duration
	// admitted is whether any node has accepted the client's credentials and redirected it.
	admitted bool
	// mismatched has the addresses whose Mismatch an earlier round has seen.
	mismatched []string
	// denial is set if the last whole round has shown that the cluster refuses the client's credentials.
	denial error
	// failures are those of the present round.
	failures []Failure
}

// Round tries each address once. It returns whether one has served, the failures of those before it, and the error
// that ended the search early, if any. It gives up when the context ends.
func (s Search) Round(ctx context.Context) (served bool, _ []Failure, _ error) {
	state := searchState{Search: s, start: time.Now(), busyPause: MinPause}
	result, err := state.round(ctx)
	return result == roundServed, state.failures, err
}

// Run repeats rounds until a node has served. After the timeout, the error matches ErrUnavailable, and
// ErrDenied too if that is why.
func (s Search) Run(ctx context.Context) error {
	state := searchState{Search: s, start: time.Now(), busyPause: MinPause}
	for {
		begun := time.Now()
		if s.BeforeRound != nil {
			var err error
			if state.failures, err = s.BeforeRound(ctx); err != nil {
				return err
			}
		}
		result, err := state.round(ctx)
		if result == roundServed || err != nil {
			return err
		}
		if result == roundFailed {
			if err := state.judgeRound(); err != nil {
				return err
			}
		}
		if ctx.Err() == nil && state.expired() {
			return state.withDenial(fmt.Errorf("%w: found no %s within %v%s", ErrUnavailable, s.Goal, s.Timeout, state.describeFailures()))
		}
		s.Source.Refresh()
		if !Pause(ctx, state.nextPause(time.Since(begun))) {
			return state.withDenial(fmt.Errorf("%w while looking for a %s%s", context.Cause(ctx), s.Goal, state.describeFailures()))
		}
		state.failures = nil
	}
}

type roundResult int

const (
	roundServed roundResult = iota
	// roundFailed means that every address has failed.
	roundFailed
	// roundCutShort means that some have not been tried.
	roundCutShort
)

func (s *searchState) round(ctx context.Context) (roundResult, error) {
	// A redirect to one of these waits for the next round, so that nodes which name each other cannot make it spin.
	var followed []string
	for {
		address, redirected := s.Leader, true
		if address == "" || slices.Contains(followed, address) {
			address, redirected = s.nextAddress(ctx), false
		}
		switch {
		case ctx.Err() != nil:
			return roundCutShort, nil //nolint:nilerr // the caller words that error, with the round's failures
		case address == "":
			return roundFailed, nil
		case s.ForLeader && len(s.failures) > 0 && s.expired():
			return roundCutShort, nil
		}
		var err error
		if redirected {
			s.Leader, followed = "", append(followed, address)
			err = s.tryLeader(ctx, address)
		} else {
			err = s.Try(ctx, address)
		}
		if err == nil {
			return roundServed, nil
		}
		if err := s.judgeFailure(Failure{Address: address, Err: err}, redirected); err != nil {
			return roundCutShort, err
		}
	}
}

// nextAddress returns the best that this round has not tried, or "".
func (s *searchState) nextAddress(ctx context.Context) string {
	for _, address := range s.Addresses(ctx) {
		if address != "" && !slices.ContainsFunc(s.failures, func(f Failure) bool { return f.Address == address }) {
			return address
		}
	}
	return ""
}

// tryLeader stays with a leader that is busy, since to ask the others the way again would only add to the load.
func (s *searchState) tryLeader(ctx context.Context, address string) error {
	for attempt := 1; ; attempt++ {
		err := s.Try(ctx, address)
		if Classify(err) != Busy || attempt == busyAttempts || s.expired() || !Pause(ctx, s.nextBusyPause()) {
			return err
		}
	}
}

// judgeFailure records a failure, and returns an error if it ends the search.
func (s *searchState) judgeFailure(f Failure, redirected bool) error {
	if stop, ok := errors.AsType[stopError](f.Err); ok {
		return stop.error
	}
	s.failures = append(s.failures, f)
	if redirect, ok := errors.AsType[*Redirect](f.Err); ok {
		s.admitted, s.Leader = true, cmp.Or(redirect.To, s.Leader)
	}
	class := Classify(f.Err)
	if class == Final || (class == Rejected && s.ForLeader) || (class == Mismatch && redirected && !s.found()) {
		return f.Err
	}
	return nil
}

// judgeRound returns an error if a round in which every address has failed ends the search.
func (s *searchState) judgeRound() error {
	if len(s.failures) == 0 {
		s.failures = []Failure{{Err: NoAddress(s.Source)}}
	}
	s.denial = denialIn(s.failures)
	if s.AfterRound != nil {
		if err := s.AfterRound(s.failures); err != nil {
			return err
		}
	}
	for _, f := range s.failures {
		class, seen := Classify(f.Err), slices.Contains(s.mismatched, f.Address)
		switch {
		case class == Final, class == Mismatch && !s.found() && !s.admitted && (seen || !s.ForLeader):
			return f.Err
		case class == Mismatch && !seen:
			s.mismatched = append(s.mismatched, f.Address)
			if s.found() {
				s.Logger.Warn("cannot reconnect to a node, and will keep trying", "address", f.Address, "error", f.Err)
			}
		}
	}
	return nil
}

// denialIn returns a refusal of the client's credentials, if that is the word of the leader or of half of the nodes.
// Fewer may only have an access file that is out of date.
func denialIn(round []Failure) error {
	denials := slices.DeleteFunc(slices.Clone(round), func(f Failure) bool { return !errors.Is(f.Err, ErrDenied) })
	for _, denial := range denials {
		leads := slices.ContainsFunc(round, func(f Failure) bool {
			redirect, ok := errors.AsType[*Redirect](f.Err)
			return ok && redirect.To == denial.Address
		})
		if leads || 2*len(denials) >= len(round) {
			return denial.Err
		}
	}
	return nil
}

func (s *searchState) withDenial(err error) error {
	if s.denial == nil {
		return err
	}
	return fmt.Errorf("%w; %w", s.denial, err)
}

func (s *searchState) found() bool { return s.Found != nil && s.Found() }

func (s *searchState) expired() bool { return time.Since(s.start) >= s.Timeout }

func (s *searchState) nextPause(round time.Duration) time.Duration {
	least := MinPause
	if s.ForLeader {
		least = minLeaderPause
	}
	pause := max(Jitter(min(max(time.Since(s.start)/10, least), maxPause))-round, Jitter(least))
	if slices.ContainsFunc(s.failures, func(f Failure) bool { return Classify(f.Err) == Busy }) {
		return max(pause, s.nextBusyPause())
	}
	return pause
}

func (s *searchState) nextBusyPause() time.Duration {
	pause := s.busyPause
	s.busyPause = min(2*pause, maxBusyPause)
	return Jitter(pause)
}

// describeFailures returns text and not errors, so that the search's error matches none of theirs.
func (s *searchState) describeFailures() string {
	var text strings.Builder
	separator := ": "
	for _, f := range s.failures {
		text.WriteString(separator + f.Err.Error())
		separator = "; "
	}
	return text.String()
}
