package consensus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// adminCommand is one kind of AdminRequest.
type adminCommand struct {
	// action is empty if it depends on the arguments. Then serve must authorise the request.
	action auth.Action
	// subject, if set, adds to the request for authorisation what the arguments name.
	subject func(args json.RawMessage, r *auth.Request)
	// changes marks a command that only the leader carries out, and that is logged with its principal. Its
	// client must confirm it, and is then sent keepalives.
	changes bool
	// repeatable marks one of those whose client may as well wait for room, since no copy of it can do harm.
	repeatable bool
	// serve returns the result. Its error is told to the client, unless it is a redirection, a refusal or errDeposed.
	serve func(*Module, *adminCall) (any, error)
}

var adminCommands = map[string]adminCommand{
	wire.CommandStatus:   {action: auth.Status, serve: (*Module).serveStatus},
	wire.CommandWatchers: {action: auth.Watchers, serve: (*Module).serveWatchers},
	wire.CommandLocate:   {serve: (*Module).serveLocate},
	wire.CommandBackup:   {action: auth.Backup, serve: (*Module).serveBackup},
	wire.CommandSnapshot: {action: auth.Snapshot, changes: true, serve: serveAction(schema.ActionSnapshot)},
	wire.CommandSuspend:  {action: auth.Suspend, changes: true, serve: serveAction(schema.ActionSuspend)},
	wire.CommandResume:   {action: auth.Resume, changes: true, serve: serveAction(schema.ActionResume)},
	wire.CommandTransfer: {action: auth.Transfer, changes: true, serve: (*Module).serveTransfer},
	wire.CommandShutdown: {action: auth.Shutdown, changes: true, serve: serveAction(schema.ActionShutdown)},
	wire.CommandActivate: {action: auth.Activate, changes: true, serve: (*Module).serveActivate},

	wire.CommandAcceptClock: {action: auth.AcceptClock, changes: true, serve: (*Module).serveAcceptClock},
	wire.CommandAcceptLoss:  {action: auth.AcceptLoss, serve: (*Module).serveAcceptLoss},

	wire.CommandConfigGet:     {action: auth.ReadConfig, subject: oneValue, serve: serveConfigRead(getValue)},
	wire.CommandConfigList:    {action: auth.ReadConfig, subject: valuesByPrefix, serve: serveConfigRead(listValues)},
	wire.CommandConfigHistory: {action: auth.ReadConfig, subject: oneValue, serve: serveConfigRead(listChanges)},
	wire.CommandConfigBegin:   {action: auth.ChangeConfig, subject: oneValue, serve: serveConfigRead(readNothing)},
	wire.CommandConfigChange:  {action: auth.ChangeConfig, subject: oneValue, changes: true, repeatable: true, serve: (*Module).serveConfigChange},

	wire.CommandMembers:       {action: auth.Status, serve: (*Module).serveMembers},
	wire.CommandAddMember:     {action: auth.ChangeMembers, changes: true, serve: serveMemberChange(addMember)},
	wire.CommandRemoveMember:  {action: auth.ChangeMembers, changes: true, serve: serveMemberChange(removeMember)},
	wire.CommandPromoteMember: {action: auth.ChangeMembers, changes: true, serve: serveMemberChange(promoteMember)},
	wire.CommandReplaceMember: {action: auth.ChangeMembers, changes: true, serve: serveMemberChange(replaceMember)},
}

// adminCall is a request that has been authorised.
type adminCall struct {
	// ctx ends with the module or, for a command that changes something, when a keepalive finds the client gone.
	ctx    context.Context
	conn   net.Conn
	frames *wire.Reader
	who    auth.Principal
	args   json.RawMessage
	// member is set, in place of who, for a node that asks the locator.
	member ids.Member
	ticket ticket
}

func (c *adminCall) decode(args any) error {
	if err := json.Unmarshal(c.args, args); err != nil {
		return &refusal{Code: schema.RefusalMalformed, Text: "the command's arguments: " + err.Error()}
	}
	return nil
}

// errDeposed ends a connection without an answer, so that the client asks the next leader.
var errDeposed = errors.New("this node has ceased to lead")

// declination is the error of a request that has changed nothing, and that it is no use to repeat as things stand.
type declination struct{ error }

func declined(format string, args ...any) error { return declination{fmt.Errorf(format, args...)} }

func (m *Module) serveAdmin(first wire.Frame, call *adminCall) error {
	var request wire.AdminRequest
	if err := json.Unmarshal(first.Admin(), &request); err != nil {
		return fmt.Errorf("%w: %w", wire.ErrMalformed, err)
	}
	if err := m.checkCluster(ids.Cluster{Name: request.Cluster}); err != nil {
		return err
	}
	call.ctx, call.args = m.ctx, request.Args
	if adminCommands[request.Command].action == auth.ReadConfig {
		// An answer may take megabytes, and is held until it has been sent.
		defer m.readingConfig.Add(-1)
		if m.readingConfig.Add(1) > maxConfigReads {
			return &refusal{Code: schema.RefusalBusy, Text: fmt.Sprintf("the node is answering %d reads of the configuration", maxConfigReads)}
		}
	}
	result, err := m.carryOut(request.Command, call)
	var response wire.AdminResponse
	if err == nil {
		response.Result, err = json.Marshal(result)
	}
	if errors.As(err, new(*redirection)) || errors.As(err, new(*refusal)) || errors.Is(err, errDeposed) {
		return err
	} else if err != nil {
		response = wire.AdminResponse{Error: err.Error(), Declined: errors.As(err, new(declination))}
	}
	body, err := json.Marshal(response)
	if err == nil {
		sayWithin(call.conn, new(wire.Encoder).Admin(body), sayTimeout*time.Duration(1+len(body)/slowLineBytes))
	}
	return err
}

func (m *Module) carryOut(name string, call *adminCall) (any, error) {
	command, known := adminCommands[name]
	if !known {
		return nil, fmt.Errorf("unknown command %q", name)
	}
	if command.action == "" {
		return command.serve(m, call)
	}
	request := auth.Request{Principal: call.who, Action: command.action}
	if command.subject != nil {
		command.subject(call.args, &request)
	}
	if err := m.authorize(call.conn, request); err != nil {
		return nil, err
	}
	if !command.changes {
		return command.serve(m, call)
	}
	if err := m.confirm(call, command.action); err != nil {
		return nil, err
	}
	defer m.commanding.Add(-1)
	if full := m.commanding.Add(1) > maxActions; full && command.repeatable {
		return nil, &refusal{Code: schema.RefusalBusy, Text: fmt.Sprintf("%d requests already wait for the service", maxActions)}
	} else if full {
		return nil, fmt.Errorf("%d requests already wait for the service; try again later", maxActions)
	}
	defer m.keepAlive(call)()
	result, err := command.serve(m, call)
	if err == nil && call.who.Name != "" {
		m.logger.Info("carried out an admin's request", "principal", call.who.Name, "command", name, "position", m.link.Progress().Applied)
	}
	return result, err
}

// keepAlive has the connection's writing side until stop returns.
func (m *Module) keepAlive(call *adminCall) (stop func()) {
	ctx, cancel := context.WithCancel(call.ctx)
	call.ctx = ctx
	keepalive := new(wire.Encoder).Egress(wire.Egress{})
	var sending sync.WaitGroup
	sending.Go(func() {
		defer cancel()
		ticker := time.NewTicker(m.keepalive())
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				if !say(call.conn, keepalive) {
					return
				}
			}
		}
	})
	return func() {
		cancel()
		sending.Wait()
	}
}
