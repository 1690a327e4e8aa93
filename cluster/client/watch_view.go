package client

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

var viewNames = []string{string(lockstep.ViewTopic)}

// ViewWatch follows the view. One goroutine may receive and answer, and any may call Ask and Close.
type ViewWatch struct{ *watcher }

// WatchView returns once a member has sent its view, and the context bounds only that. Like any watch, it needs a
// member that is in touch with a leader.
func WatchView(ctx context.Context, config Config, options WatchOptions) (*ViewWatch, error) {
	w, err := startWatcher(ctx, config, options, lockstep.ViewTopic, viewNames)
	if err != nil {
		return nil, err
	}
	return &ViewWatch{w}, nil
}

// Receive returns the first view at once, and then waits for a newer one. Its rules and errors are those of
// ConfigWatch.Receive. A view that is malformed is nacked, and not returned.
func (w *ViewWatch) Receive(ctx context.Context) (View, error) {
	for {
		update, err := w.receive(ctx)
		if err != nil {
			return View{}, err
		}
		view, err := decodeView(update.Get(viewNames[0]))
		if err == nil {
			return view, nil
		}
		w.replicas.connector.logger.Warn("a node has pushed a malformed view", "error", err)
		w.Nack(err)
	}
}

func decodeView(value *lockstep.Value) (view View, _ error) {
	if value == nil {
		return view, fmt.Errorf("%w: a push has no view", wire.ErrMalformed)
	}
	if err := json.Unmarshal([]byte(value.Text), &view); err != nil {
		return view, fmt.Errorf("%w: %w", wire.ErrMalformed, err)
	}
	return view, wire.CheckView(view)
}

// Ask has the view sent again, even if it has not changed.
func (w *ViewWatch) Ask() { w.ask(viewNames) }
