package client

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// firstPatience is how long a node may be silent before the other members are asked whether it leads. It doubles whenever
// they send a search elsewhere, so that one whose word is out of date cannot keep the client from a slow leader.
const firstPatience = 300 * time.Millisecond

// leaderFinder opens connections to the leader. One goroutine at a time may use it.
type leaderFinder struct {
	connector *connector
	// once is set for a request that must not be repeated after a leader has taken it.
	once bool
	// last is where the leader was found, or empty if it never was. The next search tries it last, since it has just failed.
	last string
	// successor, if set, is where the next search starts.
	successor string
}

// open sends a new request to node after node, until one gives an answer of the wanted kind.
func (f *leaderFinder) open(ctx context.Context, request func() []byte, want schema.Body) (conn *dial.Conn, answer wire.Frame, _ error) {
	start, found := time.Now(), f.last != ""
	// namedLeader has the addresses to which nodes have redirected.
	namedLeader := map[string]bool{}
	search := f.connector.newSearch("leader")
	search.ForLeader, search.Leader, f.successor = true, f.successor, ""
	search.Found = func() bool { return found }
	search.Addresses = func(ctx context.Context) []string { return moveLast(f.connector.addresses(ctx, found), f.last) }
	search.AfterRound = func(failures []dial.Failure) error {
		if !found {
			f.connector.learnMembers(failures)
		}
		return nil
	}
	patience := firstPatience
	search.Try = func(ctx context.Context, address string) (err error) {
		interrupt := dial.Interrupt{After: patience, Await: func(ctx context.Context) error {
			redirect := f.connector.awaitOtherLeader(ctx, address)
			if redirect != nil {
				patience = 2 * patience
			}
			return redirect
		}}
		conn, answer, err = f.try(ctx, address, request(), want, search.Timeout-time.Since(start), interrupt)
		switch redirect, isRedirect := errors.AsType[*dial.Redirect](err); {
		case isRedirect:
			namedLeader[redirect.To] = true
		case f.once && errors.Is(err, dial.ErrUnanswered):
			return dial.Stop(err)
		case !found && !namedLeader[address]:
			return f.connector.ignoreStaleAddress(ctx, address, err)
		}
		return err
	}
	if err := search.Run(ctx); err != nil {
		return nil, wire.Frame{}, err
	}
	f.last = conn.Address
	return conn, answer, nil
}

// try waits for an operator's action as long as the leader works on it, and for a session only as long as is left.
func (f *leaderFinder) try(ctx context.Context, address string, request []byte, want schema.Body, left time.Duration, interrupt dial.Interrupt) (*dial.Conn, wire.Frame, error) {
	if want == schema.BodyConnected {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(left, dial.DefaultSilence))
		defer cancel()
	}
	conn, answer, err := f.connector.dialer.OpenUnless(ctx, address, request, interrupt)
	if err != nil || answer.Kind == want {
		return conn, answer, err
	}
	_ = conn.Close()
	if answer.Kind == schema.BodyRedirect {
		return nil, wire.Frame{}, &dial.Redirect{From: address, To: answer.Redirect()}
	}
	return nil, wire.Frame{}, answer.Unexpected()
}

// leaderRequest is an operator's request, or a read, that only the leader answers.
type leaderRequest struct {
	command string
	// args is sent as JSON.
	args any
	// once is set for a request that must not be repeated after a leader has taken it.
	once bool
}

// send looks for the leader, again if that fails meanwhile, and decodes its answer into result.
func (r leaderRequest) send(ctx context.Context, config Config, result any) error {
	c, err := newConnector(config)
	if err != nil {
		return err
	}
	defer c.close()
	return r.sendThrough(ctx, c, result)
}

func (r leaderRequest) sendThrough(ctx context.Context, c *connector, result any) error {
	frame, err := dial.Request{Cluster: c.cluster, Command: r.command, Args: r.args}.Frame()
	if err != nil {
		return err
	}
	finder := leaderFinder{connector: c, once: r.once}
	conn, answer, err := finder.open(ctx, func() []byte { return frame }, schema.BodyAdmin)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.ReadResult(answer, result)
}
