package locate

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// askTimeout bounds one question, from the dial to the answer.
	askTimeout = 3 * time.Second
	// maxErrorText bounds what another node can put in this one's log and status.
	maxErrorText = 500
)

// ErrRefused matches a failure that only a change of settings or files mends.
var ErrRefused = dial.ErrRefused

// ErrForbidden comes with ErrRefused from a node that knows who asks, and does not allow it.
var ErrForbidden = errors.New("forbidden")

// Client is how a node asks the locators of one cluster.
type Client struct {
	// Cluster is checked as far as it is known.
	Cluster ids.Cluster
	// Keys is nil without TLS, and TokenFile empty without a token.
	Keys      *pki.Keys
	TokenFile string
	// Trusted allows a question beyond loopback without TLS, but never with a token.
	Trusted bool
	Dial    dial.Func
}

// ask asks one node, once. The question may be nil.
func (c Client) ask(ctx context.Context, address, kind string, question, answer any) error {
	request, err := dial.LocatorRequest(c.Cluster.Name, wire.LocatorRequest{Kind: kind, Incarnation: c.Cluster.Incarnation}, question)
	if err != nil {
		return err
	}
	dialer := dial.Dialer{
		Connect: c.Dial, Keys: c.Keys, Token: dial.TokenFile(c.TokenFile), TrustedNetwork: c.Trusted,
		MaxFrameBytes: wire.MaxLocatorAnswer + wire.ControlBytes,
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	switch err := dialer.Call(ctx, address, request, answer); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s: no answer in time", address)
	default:
		return &askError{address: address, err: err}
	}
}

// askError is a failure of Client.ask.
type askError struct {
	address string
	err     error
}

// Error names the address, unless the cause does.
func (e *askError) Error() string {
	text := fmt.Sprintf("%.*s", maxErrorText, e.err.Error())
	if !strings.Contains(text, e.address) {
		return e.address + ": " + text
	}
	return text
}

// Is matches only ErrForbidden and ErrRefused. A node that is busy has not refused in that sense, and one that is not trusted has.
func (e *askError) Is(target error) bool {
	if target == ErrForbidden {
		return dial.RefusedWith(e.err, schema.RefusalForbidden)
	}
	class := dial.Classify(e.err)
	return target == ErrRefused && !errors.Is(e.err, dial.ErrNotANode) && (class == dial.Mismatch || (class != dial.Busy && errors.Is(e.err, dial.ErrRefused)))
}

// checkView does not count on the other end to have checked whom it was asked for.
func (c Client) checkView(view lockstep.View) error {
	if want := c.Cluster; (want.Name != "" && want.Name != view.Cluster) || (want.Incarnation != 0 && want.Incarnation != view.Incarnation) {
		return fmt.Errorf("%w: the view is of another cluster or incarnation", ErrRefused)
	}
	return wire.CheckView(view)
}
