package dial

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Request is one command for a node, on a connection of its own.
type Request struct {
	// Cluster, if set, is the name that the node's cluster must have.
	Cluster string
	Command string
	// Args is sent as JSON.
	Args any
}

// LocatorRequest returns the request that asks a locator's handler a question, which is sent as JSON unless it is nil.
func LocatorRequest(cluster string, args wire.LocatorRequest, question any) (_ Request, err error) {
	if question != nil {
		args.Body, err = json.Marshal(question)
	}
	if len(args.Body) > wire.MaxLocatorBody {
		err = fmt.Errorf("the request has %d bytes of JSON, and may have %d", len(args.Body), wire.MaxLocatorBody)
	}
	return Request{Cluster: cluster, Command: wire.CommandLocate, Args: args}, err
}

// Frame encodes the request, for Open.
func (r Request) Frame() (_ []byte, err error) {
	message := wire.AdminRequest{Cluster: r.Cluster, Command: r.Command}
	if r.Args != nil {
		if message.Args, err = json.Marshal(r.Args); err != nil {
			return nil, err
		}
	}
	body, err := json.Marshal(message)
	return new(wire.Encoder).Admin(body), err
}

// Call asks one node, once, and decodes its answer into result.
func (d *Dialer) Call(ctx context.Context, address string, request Request, result any) error {
	frame, err := request.Frame()
	if err != nil {
		return err
	}
	conn, answer, err := d.Open(ctx, address, frame)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.ReadResult(answer, result)
}

// List is the result of a command whose answer may take several frames.
type List[T any] []T

// UnmarshalJSON appends.
func (l *List[T]) UnmarshalJSON(data []byte) error {
	var part []T
	err := json.Unmarshal(data, &part)
	*l = append(*l, part...)
	return err
}

// ReadResult is DecodeResult for an answer that may be the first of several frames.
func (c *Conn) ReadResult(answer wire.Frame, result any) error {
	for {
		more, err := decodePart(c.Address, answer, result)
		if err != nil || !more {
			return err
		}
		if answer, err = c.Next(); err != nil {
			return fmt.Errorf("the answer from %s broke off: %w", c.Address, err)
		}
	}
}

// DecodeResult decodes a node's answer to a Request into result, or returns the error that the answer holds.
func DecodeResult(address string, answer wire.Frame, result any) error {
	_, err := decodePart(address, answer, result)
	return err
}

func decodePart(address string, answer wire.Frame, result any) (more bool, _ error) {
	if answer.Kind != schema.BodyAdmin {
		return false, answer.Unexpected()
	}
	var response wire.AdminResponse
	err := json.Unmarshal(answer.Admin(), &response)
	switch {
	case err != nil:
	case response.Declined:
		return false, fmt.Errorf("%w: %s", ErrDeclined, wire.Printable(response.Error))
	case response.Error != "":
		return false, fmt.Errorf("%s answered: %q", address, response.Error)
	default:
		err = json.Unmarshal(response.Result, result)
	}
	if err != nil {
		return false, fmt.Errorf("%w: %w", wire.ErrMalformed, err)
	}
	return response.More, nil
}
