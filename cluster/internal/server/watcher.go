package server

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/watch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

var errBehind = errors.New("the watcher would do better on another member")

// watcher is a connection that is pushed one topic. One goroutine reads it, and another does all else. That one takes
// each state as it is when it gets to it, so nothing is queued for a slow watcher.
type watcher struct {
	*reading
	topic      *topic
	opening    wire.Watch
	keepalives *time.Ticker
	// listed is what the list of watchers shows that never changes.
	listed lockstep.WatcherStatus

	// mu is for those who list the watchers. It is never held during a write.
	mu   sync.Mutex
	feed watch.Feed
}

// watcherInput is a Want, a Verdict, or the error that ends the connection.
type watcherInput struct {
	want    watch.Want
	verdict watch.Verdict
	err     error
}

func (w *watcher) serve() error {
	w.keepalives = time.NewTicker(wire.MaxKeepalive)
	defer w.keepalives.Stop()
	inputs, ended := make(chan watcherInput), make(chan struct{})
	// This ends when the connection is closed, which the server does after its last word.
	w.running.Go(func() {
		for in := (watcherInput{}); in.err == nil; {
			in = w.read()
			select {
			case inputs <- in:
			case <-ended:
				return
			}
		}
	})
	defer close(ended)
	if err := w.run(inputs); !errors.Is(err, errBehind) {
		return err
	}
	return w.sendBehind()
}

func (w *watcher) read() (in watcherInput) {
	frame, err := w.next(wire.MaxWantBytes)
	for err == nil && frame.Kind == schema.BodyWait {
		frame, err = w.next(wire.MaxWantBytes)
	}
	switch {
	case err != nil:
		in.err = err
	case frame.Kind == schema.BodyWant:
		in.want, in.err = frame.Want()
	case frame.Kind == schema.BodyVerdict:
		in.verdict, in.err = frame.Verdict()
	default:
		in.err = frame.Unexpected()
	}
	return in
}

func (w *watcher) run(inputs <-chan watcherInput) (err error) {
	for err == nil {
		current, replaced := w.topic.current()
		w.mu.Lock()
		older := w.feed.Behind(current)
		push, due := w.feed.Next(current, time.Now())
		w.mu.Unlock()
		if older {
			return errBehind
		}
		if due {
			if err := w.push(push); err != nil {
				return err
			}
		}
		select {
		case <-replaced:
		case in := <-inputs:
			err = w.take(in)
		case <-w.keepalives.C:
			err = w.keepOrDismiss()
		}
	}
	return err
}

func (w *watcher) take(in watcherInput) error {
	switch {
	case in.err != nil:
		return in.err
	case in.want.Names != nil:
		return w.want(in.want)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.feed.Answer(in.verdict) {
		w.row.acked(time.Now())
	}
	return nil
}

func (w *watcher) keepOrDismiss() error {
	if w.replica.Health.Lagging() {
		return errBehind
	}
	return w.write(waitFrame)
}

// want answers from no state that is older than the request: a node that has restarted passes through old ones.
func (w *watcher) want(want watch.Want) error {
	w.permit.Release() // all is pushed anew, so the dependencies are authorised again too
	for _, name := range want.Names {
		if err := w.mayWatch(name); err != nil {
			return err
		}
	}
	if err := w.catchUp(); err != nil {
		return err
	}
	if w.replica.incarnation() != w.incarnation {
		return errBehind // it has caught up past a restore, and versions compare only within one history
	}
	if w.opening.Topic == lockstep.ViewTopic {
		want.After = max(want.After, 1) // no leader has issued version 0
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.feed.Ask(want)
	return nil
}

// catchUp keeps the client waiting for as long as this member's lag allows.
func (w *watcher) catchUp() error {
	ctx, cancel := context.WithCancel(w.ctx)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	current := make(chan bool, 1)
	asking.Go(func() { current <- w.replica.Reads.AwaitCurrent(ctx) })
	for {
		select {
		case ok := <-current:
			if !ok {
				return errBehind
			}
			return nil
		case <-w.keepalives.C:
			if err := w.keepOrDismiss(); err != nil {
				return err
			}
		}
	}
}

func (w *watcher) mayWatch(name string) error {
	select {
	case <-w.keepalives.C: // many calls of a hook add up
		if err := w.write(waitFrame); err != nil {
			return err
		}
	default:
	}
	request := auth.Request{Action: auth.ActionStatus}
	if w.opening.Topic == lockstep.ConfigTopic {
		request.Action = auth.ActionReadConfig
		request.Value, request.Prefix = strings.CutSuffix(name, watch.Wildcard)
	}
	return w.authorize(request)
}

func (w *watcher) push(push watch.Push) error {
	names := w.feed.Names() // only this goroutine changes them
	for _, v := range push.Values {
		// A right to a value is none to what it depends on.
		if !slices.ContainsFunc(names, func(name string) bool { return watch.Covers(name, v.Name) }) {
			if err := w.mayWatch(v.Name); err != nil {
				return err
			}
		}
	}
	encoder := wire.BorrowEncoder()
	defer encoder.Return()
	updates := uint64(1) // however many parts it has
	for _, part := range push.Parts() {
		if err := w.deliver(encoder.Push(part), updates); err != nil {
			return err
		}
		updates = 0
	}
	return nil
}

func (w *watcher) describe(current *watch.State) lockstep.WatcherStatus {
	w.mu.Lock()
	defer w.mu.Unlock()
	described, names := w.listed, w.feed.Names()
	described.Names, described.NameCount, described.Progress = names[:min(len(names), namesListed)], len(names), w.feed.Progress(current)
	return described
}
