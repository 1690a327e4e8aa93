package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// slowLineBytes is how much of a long answer a client has to take in each writeTimeout.
	slowLineBytes = 128 << 10
	// maxChanges bounds the requests that wait to change something. Each is carried out even if its asker has gone,
	// and before any message.
	maxChanges = 16
)

// command is one kind of wire.AdminRequest.
type command struct {
	// action is empty if it depends on the arguments. Then serve must authorise the request.
	action auth.Action
	// subject, if set, adds to the request for authorisation what the arguments name.
	subject func(args json.RawMessage, r *auth.Request)
	// changes marks a command that only the leader carries out, and that is logged with its principal. Its
	// client must confirm it, and is then sent keepalives.
	changes bool
	// repeatable marks one of those whose client may as well wait for room, since no copy of it can do harm.
	repeatable bool
	// limit, if set, bounds the requests in flight, from before they are authorised until they have been answered.
	limit *limit
	// serve returns the result. Its error is told to the client, unless it is a *core.NotLeader, a *core.Refusal or
	// core.ErrDeposed.
	serve func(*request) (any, error)
}

// limit bounds a number of requests in flight.
type limit struct {
	max    int64
	full   error
	places access.Places
}

// enter must be followed by leave, unless it fails.
func (l *limit) enter(c *client) error {
	if !l.places.Take(c.who.Name, l.max) {
		return l.full
	}
	return nil
}

func (l *limit) leave(c *client) { l.places.Leave(c.who.Name) }

// request is an operator's, on its way through a command.
type request struct {
	*client
	// ctx ends with the client's or, while keepalives are sent, when one finds the client gone.
	ctx       context.Context
	args      json.RawMessage
	keepalive time.Duration
	// turn is set for a command that changes something.
	turn turn
}

// withArgs decodes a command's arguments for it.
func withArgs[Args, Result any](serve func(*request, Args) (Result, error)) func(*request) (any, error) {
	return func(r *request) (any, error) {
		var args Args
		if err := json.Unmarshal(r.args, &args); err != nil {
			return nil, refusef(schema.RefusalMalformed, "the command's arguments: %v", err)
		}
		return serve(r, args)
	}
}

// Operators carries out requests that have one answer: the operators' commands, and the locator's questions.
type Operators struct {
	commands  map[string]command
	turns     *turns
	changing  limit
	link      *control.Link
	keepalive time.Duration
	logger    *slog.Logger
}

func (o *Operators) serve(c *client) error {
	var asked wire.AdminRequest
	if err := json.Unmarshal(c.first.Admin(), &asked); err != nil {
		return fmt.Errorf("%w: %w", wire.ErrMalformed, err)
	}
	if err := c.checkCluster(ids.Cluster{Name: asked.Cluster}); err != nil {
		return err
	}
	if limit := o.commands[asked.Command].limit; limit != nil {
		if err := limit.enter(c); err != nil {
			return err
		}
		defer limit.leave(c)
	}
	result, err := o.carryOut(asked.Command, &request{client: c, ctx: c.ctx, args: asked.Args, keepalive: o.keepalive})
	if errors.As(err, new(*core.NotLeader)) || errors.As(err, new(*core.Refusal)) || errors.Is(err, core.ErrDeposed) {
		return err
	} else if err != nil {
		return respond(c.conn, wire.AdminResponse{Error: err.Error(), Declined: core.IsDeclined(err)})
	}
	all, isList := result.(parts)
	if !isList {
		all = parts{result}
	}
	for i := 0; i < len(all) && err == nil; i++ {
		response := wire.AdminResponse{More: i+1 < len(all)}
		if response.Result, err = json.Marshal(all[i]); err != nil {
			return respond(c.conn, wire.AdminResponse{Error: err.Error()})
		}
		err = respond(c.conn, response)
	}
	return err
}

func respond(conn net.Conn, response wire.AdminResponse) error {
	body, err := json.Marshal(response)
	if err == nil && !send(conn, new(wire.Encoder).Admin(body), writeTimeout*time.Duration(1+len(body)/slowLineBytes)) {
		return net.ErrClosed
	}
	return err
}

func (o *Operators) carryOut(name string, r *request) (any, error) {
	command, known := o.commands[name]
	if !known {
		return nil, fmt.Errorf("unknown command %q", name)
	}
	if command.action == "" {
		return command.serve(r)
	}
	wish := auth.Request{Action: command.action}
	if command.subject != nil {
		command.subject(r.args, &wish)
	}
	if err := r.authorize(wish); err != nil {
		return nil, err
	}
	if !command.changes {
		return command.serve(r)
	}
	if err := o.turns.confirm(r, command.action); err != nil {
		return nil, err
	}
	if err := o.changing.enter(r.client); err != nil && command.repeatable {
		return nil, busy("%v", err)
	} else if err != nil {
		return nil, fmt.Errorf("%w; try again later", err)
	}
	defer o.changing.leave(r.client)
	defer r.keepAlive()()
	result, err := command.serve(r)
	if err == nil && r.who.Name != "" {
		o.logger.Info("carried out an admin's request", "principal", r.who.Name, "command", name, "position", o.link.Progress().Applied)
	}
	return result, err
}

// keepAlive has the connection's writing side until stop returns.
func (r *request) keepAlive() (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	r.ctx = ctx
	frame := new(wire.Encoder).Egress(wire.Egress{})
	var sending sync.WaitGroup
	sending.Go(func() {
		defer cancel()
		for dial.Pause(ctx, r.keepalive) {
			if !send(r.conn, frame, writeTimeout) {
				return
			}
		}
	})
	return func() {
		cancel()
		sending.Wait()
	}
}
