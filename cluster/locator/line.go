package locator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/private"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// askTimeout bounds one question, from the dial to the answer.
const askTimeout = 3 * time.Second

// ErrRefused marks a failure that only a change of settings or files mends.
var ErrRefused = errors.New("refused")

// Line is how a node asks the locators of one cluster.
type Line struct {
	// Cluster is checked as far as it is known.
	Cluster ids.Cluster
	// Keys is nil without TLS, and TokenFile empty without a token.
	Keys      *pki.Keys
	TokenFile string
	// Trusted allows a question beyond loopback without TLS, but never with a token.
	Trusted bool
	Dial    func(ctx context.Context, address string) (net.Conn, error)
}

func (l Line) ask(ctx context.Context, address, kind string, body json.RawMessage, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	opening, err := l.opening(kind, body)
	if err != nil {
		return err
	}
	raw, err := l.Dial(ctx, address)
	if err != nil {
		return err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn, err := l.secure(raw)
	if err == nil {
		_, _ = conn.Write(opening) // if the node has hung up, the read finds its reason or fails too
		err = readAnswer(wire.NewReader(conn), answer)
	}
	if err != nil && ctx.Err() != nil {
		err = errors.New("no answer in time")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", address, err)
	}
	return nil
}

func (l Line) opening(kind string, body json.RawMessage) ([]byte, error) {
	args, err := json.Marshal(wire.LocatorRequest{Kind: kind, Incarnation: l.Cluster.Incarnation, Body: body})
	if err != nil {
		return nil, err
	}
	request, err := json.Marshal(wire.AdminRequest{Cluster: l.Cluster.Name, Command: wire.CommandLocate, Args: args})
	if err != nil {
		return nil, err
	}
	var credentials []byte
	if l.TokenFile != "" {
		token, err := private.ReadToken(l.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrRefused, err)
		}
		credentials = new(wire.Encoder).Credentials(token)
	}
	return slices.Concat([]byte(wire.Magic), []byte{wire.Version}, credentials, new(wire.Encoder).Admin(request)), nil
}

func (l Line) secure(raw net.Conn) (net.Conn, error) {
	if l.Keys == nil {
		if accept.BeyondLoopback(raw.RemoteAddr()) && (!l.Trusted || l.TokenFile != "") {
			return nil, fmt.Errorf("%w: it is %v here, which is beyond loopback, and there is no TLS", ErrRefused, raw.RemoteAddr())
		}
		return raw, nil
	}
	conn, err := l.Keys.Connect(raw, 0)
	if plain, ok := errors.AsType[*pki.NotTLS](err); ok {
		// What is said in the clear is taken for nothing but the reason.
		if frame, err := wire.NewReader(plain.Said).Next(wire.ControlBytes); err == nil && frame.Kind == schema.BodyRefused {
			return nil, refusal(frame.Refused())
		}
	} else if errors.Is(err, pki.ErrUntrusted) {
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return conn, err
}

func refusal(r wire.Refused) error {
	if r.Code == schema.RefusalBusy {
		return fmt.Errorf("busy: %.300q", r.Text)
	}
	return fmt.Errorf("%w: %.300q", ErrRefused, r.Text)
}

func readAnswer(frames *wire.Reader, answer any) error {
	for {
		var response wire.AdminResponse
		switch frame, err := frames.Next(wire.MaxLocatorAnswer + wire.ControlBytes); {
		case err != nil:
			return err
		case frame.Kind == schema.BodyWait:
			continue
		case frame.Kind == schema.BodyRefused:
			return refusal(frame.Refused())
		case frame.Kind != schema.BodyAdmin:
			return frame.Unexpected()
		case json.Unmarshal(frame.Admin(), &response) != nil:
			return fmt.Errorf("%w: the answer is not JSON", wire.ErrMalformed)
		case response.Error != "":
			return fmt.Errorf("it answered %.300q", response.Error)
		}
		return json.Unmarshal(response.Result, answer)
	}
}

// checkView does not count on the other end to have checked whom it was asked for.
func (l Line) checkView(view wire.View) error {
	if want := l.Cluster; (want.Name != "" && want.Name != view.Cluster) || (want.Incarnation != 0 && want.Incarnation != view.Incarnation) {
		return fmt.Errorf("%w: the view is of another cluster or incarnation", ErrRefused)
	}
	return view.Check()
}
