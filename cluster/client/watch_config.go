package client

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/watch"
)

// ConfigUpdate is all that a watch covers, at one version of the configuration. See [lockstep.ConfigUpdate].
type ConfigUpdate = lockstep.ConfigUpdate

// ConfigWatch follows values of the live configuration. One goroutine may receive and answer, and any may call
// Ask and Close.
type ConfigWatch struct{ *watcher }

// WatchConfig watches up to 256 names, or with none, all values. A "*" at the end of a name stands for any rest.
// It returns once a member has sent them, as they are no earlier than the call, and the context bounds only that.
func WatchConfig(ctx context.Context, config Config, options WatchOptions, names ...string) (*ConfigWatch, error) {
	names, err := watchedNames(names)
	if err != nil {
		return nil, err
	}
	w, err := startWatcher(ctx, config, options, lockstep.ConfigTopic, names)
	if err != nil {
		return nil, err
	}
	return &ConfigWatch{w}, nil
}

// watchedNames refuses a name that no value can have, rather than call it absent for ever.
func watchedNames(names []string) ([]string, error) {
	if len(names) == 0 {
		return []string{watch.Wildcard}, nil
	}
	for _, name := range names {
		if name != watch.Wildcard {
			if err := batch.CheckConfigName(strings.TrimSuffix(name, watch.Wildcard)); err != nil {
				return nil, err
			}
		}
	}
	return slices.Clone(names), watch.CheckNames(names)
}

// Receive returns the first update at once, and then waits for a change. Answer each with Ack or Nack before the
// next. Versions never go back, and one who is slow skips some.
//
// ErrUnavailable says that no member has served the watch for Config.ReconnectTimeout, so what you hold may be out
// of date. The watch goes on, and brings an update when it is served again. It also outlives the context. The error
// matches ErrDenied too if the members refuse your credentials, which a rotation may mend. Any other error from the
// cluster ends the watch: ErrDenied alone, or ErrOtherIncarnation if the cluster was restored or formatted anew, so
// that its versions no longer follow yours.
func (w *ConfigWatch) Receive(ctx context.Context) (ConfigUpdate, error) { return w.receive(ctx) }

// Ask replaces the names, which are as for WatchConfig. The next update has them as they are no earlier than the
// call, even if nothing has changed.
func (w *ConfigWatch) Ask(names ...string) error {
	names, err := watchedNames(names)
	if err == nil {
		w.ask(names)
	}
	return err
}
