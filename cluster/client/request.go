package client

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// request is one command for a node, on a connection of its own.
type request struct {
	command string
	// args is sent as JSON.
	args any
	// once is set for a request that must not be repeated after a leader has taken it.
	once bool
}

// toLeader looks for the leader, again if that fails meanwhile, and decodes its answer into result.
func (r request) toLeader(ctx context.Context, config Config, result any) error {
	frame, err := r.frame(config.Cluster)
	if err != nil {
		return err
	}
	finder, err := newFinder(config)
	if err != nil {
		return err
	}
	defer finder.dialer.close()
	finder.once = r.once
	l, answer, err := finder.askLeader(ctx, func() []byte { return frame }, schema.BodyAdmin)
	if err != nil {
		return err
	}
	defer l.conn.Close()
	return decodeResult(l.address, answer, result)
}

// toMember asks one node, once.
func (r request) toMember(ctx context.Context, d *dialer, cluster, address string, result any) error {
	frame, err := r.frame(cluster)
	if err != nil {
		return err
	}
	l, answer, err := d.ask(ctx, address, frame)
	if err != nil {
		return err
	}
	defer l.conn.Close()
	return decodeResult(address, answer, result)
}

func (r request) frame(cluster string) (_ []byte, err error) {
	message := wire.AdminRequest{Cluster: cluster, Command: r.command}
	if r.args != nil {
		if message.Args, err = json.Marshal(r.args); err != nil {
			return nil, err
		}
	}
	body, err := json.Marshal(message)
	return new(wire.Encoder).Admin(body), err
}

func decodeResult(address string, answer wire.Frame, result any) error {
	if answer.Kind != schema.BodyAdmin {
		return answer.Unexpected()
	}
	var response wire.AdminResponse
	err := json.Unmarshal(answer.Admin(), &response)
	switch {
	case err != nil:
	case response.Declined:
		return fmt.Errorf("%w: %s", ErrDeclined, wire.Printable(response.Error))
	case response.Error != "":
		return fmt.Errorf("%s answered: %q", address, response.Error)
	default:
		err = json.Unmarshal(response.Result, result)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", wire.ErrMalformed, err)
	}
	return nil
}
